"""The UI as an analyst uses it, with the default SQLite history."""

import re

from playwright.sync_api import expect

from soc_pipeline_tests.operations.project import spoilt
from soc_pipeline_tests.operations.ui import add_operation, serving, until


def test_an_analysts_day_in_the_ui(page, built):
    """One server for all of it, since it takes long to start."""
    add_operation(built)
    assert built.cli("run").returncode == 0
    with serving(page, built) as ui:
        lineage_and_figures_are_shown(ui)
        a_cut_budget_shows_as_stale_until_the_policy_is_materialised(ui)
        a_failed_region_turns_red_with_all_that_it_withdraws(ui)
        assert "DEBUG" not in ui.log.read_text()


def lineage_and_figures_are_shown(ui):
    until(lambda: {"policy_summary", "coefficients"} <= ui.with_check("up_to_date", "SUCCEEDED"))
    assert ui.unsynced() == set()
    ui.open("/assets/projections?view=lineage&lineageScope=upstream&lineageDepth=1")
    ui.sees("model_arrays")
    ui.sees("projection", "lineage")
    ui.open("/assets/files/weather?view=events")
    ui.sees(min(ui.project.study.parent.glob("weather/*.csv")).name, "files")
    ui.open("/assets/report")
    ui.sees(re.compile("t CO(2|₂)e"), "report")
    ui.open("/assets/hypercube?view=checks&checkDetail=keys_and_ranges")
    ui.sees("rows checked", "checks")


def a_cut_budget_shows_as_stale_until_the_policy_is_materialised(ui):
    ui.project.edit("budget_eur_yr = 100_000", "budget_eur_yr = 1_000")
    ui.project.edit("n_eur_kg = 1.2", "n_eur_kg = 2.0")  # so the policy must wait for new options
    stale = until(lambda: "report" in (found := ui.with_check("up_to_date", "FAILED")) and found)
    assert {"policy_summary", "options"} <= stale and not stale & {"coefficients", "hypercube"}
    assert "policy_summary" in ui.unsynced() and "model_arrays" not in ui.unsynced()
    ui.open("/assets/policy_summary?view=lineage&lineageScope=downstream&lineageDepth=1")
    ui.sees("Unsynced", "stale")

    with ui.launching() as runs:
        ui.open("/assets/policy_summary")
        ui.click("Materialize")
    assert runs[0].is_success and "policy_summary" not in ui.unsynced()
    assert ui.project.sql("select min(outlay_eur_yr) from policy_summary").iloc[0, 0] <= 1_000
    until(lambda: ui.is_red("report"))  # that run withdrew it


def a_failed_region_turns_red_with_all_that_it_withdraws(ui):
    path, bad = ui.project.study.with_name("hypercube.parquet"), ui.project.regions[1]
    good = path.read_bytes()
    ui.project.edit_hypercube(spoilt, bad)
    failed = ui.update_everything()
    assert failed.is_failure
    until(lambda: ui.is_red("policy_summary"))
    assert ui.region_colours("options") == ["MATERIALIZED", "FAILED", "MATERIALIZED"]
    assert ui.with_check("complete", "FAILED") == {"report"}
    ui.open(f"/assets/coefficients?view=partitions&partition={bad}")
    ui.sees("Failed (1)", "one_red")

    path.write_bytes(good)
    with ui.launching() as runs:
        ui.open(f"/runs/{failed.run_id}")
        ui.sees("exclude_regions", "failed_run")
        ui.click("Re-execute all")
    assert runs[0].is_success and runs[0].parent_run_id == failed.run_id
    assert ui.region_colours("options") == ["MATERIALIZED"] * 3
    assert not ui.is_red("policy_summary") and not ui.is_red("report")
    until(lambda: not ui.with_check("up_to_date", "FAILED") and not ui.unsynced())
    ui.open("/assets/policy_summary?view=lineage&lineageScope=downstream&lineageDepth=1")
    ui.sees(re.compile(r"(\d) / \1 Passed"), "mended")
    expect(ui.page.get_by_text("Failed", exact=True)).to_have_count(0)
