"""The manual's commands and code run as shown, and its generated pages and links are current."""

import io
import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from contextlib import chdir, redirect_stdout
from pathlib import Path

import pytest
from pydantic import ValidationError

from soc_pipeline import open_lake
from soc_pipeline.app.cli import main
from soc_pipeline.app.study import Study

ROOT = Path(__file__).parents[1]
GENERATOR = ROOT / "docs/generate.py"
MANUAL = sorted(ROOT.glob("docs/**/*.md"))


def code_blocks(page):
    """The language and the text of each."""
    return re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


def follow(page, folder, study_file=None):
    """Do what a reader would, and return what is printed. TOML goes into the study file, and the rest is run.

    It all runs in this process, since each further one would spend seconds on its imports.
    """
    printed, variables = io.StringIO(), {}
    with chdir(folder), redirect_stdout(printed), pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOKY_MAX_CPU_COUNT", "1")
        for language, code in code_blocks(page):
            if language == "toml":
                with open(study_file, "a") as file:
                    file.write(code + "\n")
            elif language == "python":
                exec(code, variables)
            elif language == "sh":
                for program, *arguments in map(shlex.split, code.splitlines()):
                    assert program == "soc-pipeline" and main(arguments) == 0, arguments
            else:
                assert language == "text"
    return printed.getvalue()


def test_readme(tmp_path):
    ((_, commands),) = code_blocks("README.md")
    # These tests already run in what `make` sets up, and `make test` would run them again.
    installed = "-o .venv/installed -o .venv/installed-dev"
    make = f"make -f '{ROOT}/Makefile' {installed} BIN='{Path(sys.executable).parent}'"
    script = commands.replace("make demo", f"{make} demo").replace("make test", f"{make} --dry-run test")
    printed = subprocess.check_output(["sh", "-ec", script], cwd=tmp_path)
    assert b"net benefit" in b" ".join(printed.split())
    assert (tmp_path / "data_lake/demo/report/index.html").exists()


def test_start_with_an_epic_hypercube(tmp_path):
    output = follow("docs/start/epic-hypercube.md", tmp_path, "tutorial.toml")
    assert output.count("coefficients [") == 2  # one for each region: the second run refits no model
    assert list((tmp_path / "export").iterdir())

    lake = open_lake(tmp_path / "data_lake/tutorial")
    scores = lake.sql("from validation where response = 'effect'").set_index(["model", "region", "held_out"])
    assert (scores.rmse["pools"] < 0.5).all() and (scores.rmse["additive"] > 3 * scores.rmse["pools"]).all()
    assert scores.coverage["pools"].between(0.85, 0.95).all()

    (policy,) = lake.sql("from policy_summary").itertuples()
    assert policy.outlay_eur_yr <= 300_000 and policy.grain_change_pct >= -1
    assert policy.net_q05_t_co2e < 0 < policy.net_t_co2e
    assert set(lake.sql("from assignments").scenario) == {"NBAU_R60", "NBAU_R90"}
    assert lake.sql("from policy_uncertainty order by variance_share desc").source[0] == "other fates"


def test_start_with_an_experiment(tmp_path):
    """The third way in, from public data, is followed in simulation/test_study.py, which needs its lake."""
    output = follow("docs/start/experiment.md", tmp_path, "study.toml")
    assert "the measured effect of added carbon is" in " ".join(output.split())
    assert (tmp_path / "lake/report/index.html").exists()
    lake, page = open_lake(tmp_path / "lake"), (ROOT / "docs/start/experiment.md").read_text("utf-8")
    assert len(lake.sql("from simulator_errors")) == 1
    effects = lake.sql(re.search(r'"(select .*)"', page)[1])
    assert len(effects) == 3
    for year, measured, predicted, low, high in effects.itertuples(index=False):
        assert f"| {year} | {measured:.1f} | {predicted:.1f} | {low:.1f} | {high:.1f} |" in page
        assert low < measured < high


def test_the_python_examples_run_and_print_what_they_say(demo_lake, tmp_path):
    (tmp_path / "data_lake").mkdir()
    (tmp_path / "data_lake/demo").symlink_to(demo_lake.root)
    last_line = follow("docs/how-to/python.md", tmp_path).splitlines()[-1]
    assert f"# {last_line}\n" in code_blocks("docs/how-to/python.md")[-1][1]


def test_the_manual_shows_only_settings_that_exist():
    for page in MANUAL:
        for code in (code for language, code in code_blocks(page) if language == "toml"):
            try:
                Study.model_validate({"name": "example"} | tomllib.loads(code))
            except ValidationError as error:  # an excerpt may lack keys, or sections that it needs
                assert all(e["type"] == "missing" or not e["loc"] for e in error.errors()), f"{page}: {error}"


@pytest.mark.parametrize("name", ["study-file.md", "data-dictionary.md"])
def test_generated_pages_are_current(name):
    page = runpy.run_path(str(GENERATOR))["PAGES"][name]()
    assert (ROOT / "docs/reference" / name).read_text(encoding="utf-8") == page, "run `make docs`"
    headings = re.findall(r"^#+ (.+)", page, re.M)
    assert len(headings) == len(set(headings))


def links(page):
    """The file and the anchor of each link that stays inside the project."""
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
        yield (page.parent / path).resolve() if path else page, anchor


def test_links_lead_to_a_page_and_its_heading():
    anchor_of = runpy.run_path(str(GENERATOR))["anchor"]
    for page in (ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL):
        for target, anchor in links(page):
            assert target.exists(), f"{page} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.+)", target.read_text("utf-8"), re.M)
                assert anchor in map(anchor_of, headings), f"{page} links to {target}#{anchor}"


def test_the_readme_lists_every_page():
    assert {page.resolve() for page in MANUAL} <= {target for target, _ in links(ROOT / "README.md")}


def test_pages_that_the_code_names_exist():
    for file in (*ROOT.glob("soc_pipeline/**/*.py"), *ROOT.glob("soc_pipeline/**/*.toml")):
        for page in re.findall(r"docs/[\w/-]+\.md", file.read_text("utf-8")):
            assert (ROOT / page).exists(), f"{file} names {page}"
