"""The worked example of docs/how-to/epic.md, done as a reader would."""

import re
import runpy
import sys
from contextlib import chdir
from pathlib import Path

import pandas as pd
import pytest

from soc_pipeline import open_lake
from soc_pipeline.app.cli import main

ROOT = Path(__file__).parents[2]
FILES = {"csv": "iiasa/systems.csv", "toml": "iiasa/study.toml"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    (folder / "examples").symlink_to(ROOT / "examples")
    example = (ROOT / "docs/how-to/epic.md").read_text(encoding="utf-8").split("\n## ")[1]
    with chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOKY_MAX_CPU_COUNT", "1")  # each further process would spend seconds on its imports
        for language, code in re.findall(r"```(\w+)\n(.*?)```", example, re.S):
            if language in FILES:
                Path(FILES[language]).write_text(code)
                continue
            for program, *arguments in map(str.split, code.splitlines()):
                if program == "python":
                    patch.setattr(sys, "argv", arguments)
                    runpy.run_path(arguments[0], run_name="__main__")
                else:
                    assert program == "soc-pipeline" and main(arguments) == 0
    return folder / "iiasa"


def test_each_system_gets_one_of_its_own_scenarios(folder):
    lake = open_lake(folder / "lake")
    plan = lake.sql("from assignments")
    assert len(plan) == 36 and set(plan["simu_id"]) == set(pd.read_csv(folder / "simus.csv")["SimUID"])
    assert (plan["scenario"].str.startswith("BAU") == (plan["rotation"] == "CRS1")).all()
    assert lake.sql("from policy_summary")["net_t_co2e"].item() > 0
    assert set(lake.sql("from policy_climates")["climate"]) >= {"ssp126", "ssp585"}
    said = " ".join(lake.sql("from notes")["message"])
    assert "interpolated" in said and "harvest index" in said and "climate label" not in said


def test_gains_are_those_of_each_systems_own_runs(folder):
    gaps = open_lake(folder / "lake").sql("""
        select o.soc_gain_t_c_ha - (run.soc_t_c_ha - usual.soc_t_c_ha) as gap
        from options o join simus s using (unit_id)
        join hypercube run on (run.unit_id, run.scenario, run.year) = (o.unit_id, o.scenario, 2004)
        join hypercube usual on (usual.unit_id, usual.scenario, usual.year) = (o.unit_id, s.baseline, 2004)
    """)["gap"]
    assert len(gaps) and gaps.abs().max() < 0.3


def test_the_export_is_keyed_by_the_users_ids_system_and_climate(folder):
    rows = re.findall(
        r'^"(\d+)","(\w+)","(\w+)","\w+","(\w+)"', (folder / "export/soc_responses.gms").read_text(), re.M
    )
    simu_ids, crops, rotations, climates = map(set, zip(*rows, strict=True))
    assert simu_ids == {str(52301 + number) for number in range(12)}
    assert crops > {"WWHT", "CORN"} and rotations == {"CRS1", "MONO"} and climates == {"ssp126", "ssp585"}
