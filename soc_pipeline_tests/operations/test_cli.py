"""The commands, their exit codes, and what Dagster learns from them."""

import os
import shutil
import signal
import subprocess
import sys

import dagster as dg
import pandas as pd
import pytest

from soc_pipeline.app import commands
from soc_pipeline.app.building import build
from soc_pipeline.app.demo import generate
from soc_pipeline.app.locate import study_and_lake
from soc_pipeline.app.orchestration.specs import REGIONS
from soc_pipeline.app.study import load_study
from soc_pipeline.core.errors import InputError
from soc_pipeline_tests.operations.project import COMMAND, spoilt


def history(project):
    return dg.DagsterInstance.from_config(str(project.lake / "_state/dagster"))


def colours(project, asset="coefficients"):
    with history(project) as instance:
        found = instance.get_status_by_partition(dg.AssetKey(asset), project.regions, REGIONS)
    return [found[region] and found[region].value for region in project.regions]


def jobs(project):
    with history(project) as instance:
        return [run.job_name for run in instance.get_runs(ascending=True)]


def test_a_study_from_first_run_to_failure_and_repair(fresh, original, call):
    where = (fresh.study, "--lake", fresh.lake)
    first, second, third = fresh.regions
    code, out, _ = call("run", *where, "--workers", 1, "--region", second)
    assert code == 0 and colours(fresh) == [None, "MATERIALIZED", None]
    assert "Withheld" in out and not (fresh.lake / "tables/policy_summary").exists()

    code, out, _ = call("run", *where, "--workers", 2)
    assert code == 0 and fresh.tables() == original.tables()
    assert all(word in out for word in ("synthetic", first, third, "R2", "small", str(fresh.lake / "tables")))

    before, runs = fresh.stamps(), jobs(fresh)
    assert call("run", "--lake", fresh.lake)[0] == 0
    assert fresh.stamps() == before and jobs(fresh) == runs
    assert "up to date" in call("status", *where)[1]

    good = fresh.study.with_name("hypercube.parquet").read_bytes()
    fresh.edit_hypercube(spoilt, second)
    assert "hypercube.parquet changed" in call("status", *where)[1]
    code, _, err = call("run", *where, "--workers", 1)
    assert code == 1 and second in err and first not in err
    assert colours(fresh) == colours(fresh, "options") == ["MATERIALIZED", "FAILED", "MATERIALIZED"]
    runs = jobs(fresh)
    assert call("run", *where)[0] == 1 and jobs(fresh) == runs
    assert any("failed" in line and second in line for line in call("status", *where)[1].splitlines())

    fresh.study.with_name("hypercube.parquet").write_bytes(good)
    assert call("run", *where, "--workers", 1)[0] == 0
    assert colours(fresh) == ["MATERIALIZED"] * 3 and fresh.tables() == original.tables()


def test_bad_input_exits_with_2_and_check_lists_every_problem(built, call):
    before = built.stamps()
    built.edit("soil/awc.tif", "soil/missing.tif")
    built.edit("weather/*.csv", "whether/*.csv")
    for arguments in (("run", built.study, "--lake", built.lake), ("check", built.study)):
        code, _, err = call(*arguments)
        assert code == 2 and "soil/missing.tif" in err and "whether/*.csv" in err and "Traceback" not in err
    assert built.stamps() == before


def test_a_run_of_one_region_leaves_no_old_rows_of_the_others(built, call):
    with built.study.open("a") as file:
        file.write("\n[accounting]\nn2o_gwp = 298\n")
    assert (
        call("run", built.study, "--lake", built.lake, "--workers", 1, "--region", built.regions[1])[0] == 0
    )
    assert [path.stem for path in built.lake.glob("tables/options/*")] == [built.regions[1]]
    assert len(list(built.lake.glob("tables/coefficients/*"))) == len(built.regions)


def test_an_unknown_region_leaves_the_lake_as_it_was(built, call):
    before = built.stamps()
    built.edit_hypercube(spoilt, built.regions[0])
    code, _, err = call("run", built.study, "--lake", built.lake, "--region", "ZZ99")
    assert code == 2 and "ZZ99" in err and built.regions[0] in err
    assert built.stamps() == before


def test_a_lake_finds_its_study_after_a_copy_or_a_move(built, tmp_path, call):
    study = built.study.parent.rename(built.folder / "demo_study") / "study.toml"
    assert "Name the study file" in call("status", "--lake", built.lake)[2]
    assert build(load_study(study), built.lake, 1) == []

    copy = shutil.copytree(built.folder, tmp_path / "elsewhere")
    assert study_and_lake(None, str(copy / "lake"))[0].path == copy / "demo_study/study.toml"
    alone = built.lake.rename(tmp_path / "alone")
    assert study_and_lake(None, str(alone))[0].path == study


def test_an_interrupted_demo_is_written_again(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(generate, "draw_soil", interrupt)
        study_and_lake(None, str(tmp_path))
    assert study_and_lake(None, str(tmp_path))[0].policies


def test_faulty_dagster_settings_are_named(built, call):
    settings = built.lake / "_state/dagster/dagster.yaml"
    settings.parent.mkdir()
    settings.write_text("storage:\n  postgres:\n    postgres_url:\n      env: SOC_NOT_SET\n")
    code, _, err = call("run", "--lake", built.lake)
    assert code == 2 and str(settings) in err


def test_check_reads_the_hypercube_although_the_soil_is_bad(fresh, call):
    fresh.edit("soil/awc.tif", "soil/missing.tif")
    fresh.edit_hypercube(lambda rows: rows.drop(columns="year"))
    code, _, err = call("check", fresh.study)
    assert code == 2 and "soil/missing.tif" in err and "hypercube.parquet" in err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('name = "a"\nbasline = "x"', "basline: unknown key. Did you mean 'baseline'?"),
        ('name = "a"\n[[policies]]\nname = "p"\nbudget_eur_y = 1', "policies[1].budget_eur_y: unknown key"),
        ('name = "a"\n[simus]\npath = 3', "simus.path: Input should be a valid string, not 3."),
        ('name = "a"\n[simus]', "simus.path: this key is required."),
        ("name = a", "line 1"),
        ('name = "a"\n[operation]\ncron = "nightly"', "operation.cron"),
    ],
)
def test_a_fault_in_the_study_file_is_named_once(tmp_path, call, text, message):
    (tmp_path / "study.toml").write_text(text)
    code, _, err = call("run", tmp_path / "study.toml", "--lake", tmp_path / "lake")
    assert code == 2 and message in err and "study.toml" in err and err.count("\n") == 1


def test_query_prints_csv_and_explains_bad_sql(original, call):
    code, out, _ = call("query", "select policy, soc_gain_t_c from policy_summary", "--lake", original.lake)
    expected = pd.read_parquet(original.lake / "tables/policy_summary")[["policy", "soc_gain_t_c"]]
    assert code == 0 and out == expected.to_csv(index=False)
    assert call("query", "select '=1+1' as a, -1 as '@b'", "--lake", original.lake)[1] == "a,'@b\n'=1+1,-1\n"
    code, _, err = call("query", "select * from polcy", "--lake", original.lake)
    assert code == 2 and "policy_summary" in err
    assert call("query", "select 1", "--lake", original.folder)[0] == 2


def test_redirected_output_is_utf_8_whatever_the_systems_code_page(original):
    command = [*COMMAND, "query", "select 'Łódź CO₂' as a", "--lake", original.lake]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert printed.decode() == "a\nŁódź CO₂\n"


@pytest.mark.parametrize("disguise", [None, ImportError, OSError, InputError])
def test_ctrl_c_exits_with_130_although_a_library_swallows_or_disguises_it(monkeypatch, call, disguise):
    def command(arguments):
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            if disguise:
                raise disguise("something else") from None
        return 0

    monkeypatch.setattr(commands, "status", command)
    # A shell has its background jobs ignore Ctrl-C, and these tests may be one.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        code, _, err = call("status")
    finally:
        signal.signal(signal.SIGINT, inherited)
    assert code == 130 and err.startswith("Interrupted")


def test_check_finds_policies_that_cannot_be_built(tmp_path, call):
    (tmp_path / "study.toml").write_text('name = "a"\n[[policies]]\nname = "p"\nbudget_eur_yr = 1')
    code, out, err = call("check", tmp_path / "study.toml")
    assert code == 2 and "No problems" not in out and "--template europe" in err


def test_the_europe_template_says_what_to_download_and_its_demo_passes_the_check(tmp_path, call):
    code, out, _ = call("init", tmp_path / "mine", "--template", "europe")
    assert code == 0 and "eurostat" in out and load_study(tmp_path / "mine").simulation
    study, refusal = load_study(tmp_path / "mine"), call("check", tmp_path / "mine")[2]
    for section in (study.weather, study.regions, study.crops, study.soil_classes, study.warming):
        assert refusal.count(f"no file matches '{section.path}'") == 1
    assert call("demo", tmp_path / "why?", "--template", "europe", "--simus-per-region", 3)[0] == 2
    assert call("demo", tmp_path / "why?", "--template", "europe", "--regions", 2)[0] == 0
    assert "No problems found" in call("check", tmp_path / "why?")[1]


def test_init_never_overwrites(tmp_path, call):
    assert call("init", tmp_path)[0] == 0
    (tmp_path / "study.toml").write_text("mine")
    assert call("init", tmp_path)[0] == 2 and (tmp_path / "study.toml").read_text() == "mine"


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        (
            "from soc_pipeline import allocate, fit_effects, fit_quantiles, open_lake",
            {"dagster", "geopandas", "rasterio", "shapely", "pyproj"},
        ),
        ("import soc_pipeline.app.building", {"dagster", "duckdb", "geopandas", "numba", "scipy", "xarray"}),
        ("import soc_pipeline.app.cli", {"numpy", "pydantic"}),
    ],
)
def test_imports_stay_light(code, absent):
    loaded = subprocess.check_output(
        [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"], text=True
    )
    assert not absent & set(loaded.split())
