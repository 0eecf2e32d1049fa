"""Only what changed is rebuilt, and nothing stale passes as current."""

import os
import re

import pytest

from soc_pipeline.app.building import open_build
from soc_pipeline.app.pipeline import TABLES
from soc_pipeline.app.study import load_study
from soc_pipeline.core.errors import InputError
from soc_pipeline_tests.operations.project import one_simu_raised, spoilt


def regional(names):
    return {name for name in names if name.startswith("tables/") and TABLES[name.split("/")[1]].regional}


def parts_built(project):
    done = []
    with open_build(
        load_study(project.study), project.lake, 1, progress=lambda r, *_: done.append(r)
    ) as writer:
        list(writer.run(*writer.ledger.steps))
    return {(record.step, record.part) for record in done}


def test_touched_files_and_comments_rebuild_nothing(built):
    before = built.stamps()
    for path in built.study.parent.rglob("*"):
        os.utime(path)
    built.edit("[regions]", "# a remark\n[regions]")
    assert parts_built(built) == set()
    assert built.stamps() == before


def test_one_simu_rewrites_only_its_region(built):
    before, region = built.stamps(), built.regions[1]
    built.edit_hypercube(one_simu_raised, region)
    built.build()
    changed = built.rewritten_since(before)
    assert {
        f"tables/{name}/{region}.parquet" for name in ("hypercube", "coefficients", "projections")
    } <= changed
    assert all(name.endswith(f"/{region}.parquet") for name in regional(changed))
    assert any(name.startswith("tables/policy_summary/") for name in changed)
    assert "tables/simus/simus.parquet" not in changed


def test_an_edit_that_keeps_size_and_date_is_seen(built):
    path = sorted(built.study.parent.glob("weather/*.csv"))[-1]
    stat, lines = path.stat(), path.read_text().split("\n")
    fields = lines[500].split(";")
    column = lines[0].split(";").index("PRECIPITATION")
    fields[column] = fields[column][:-1] + str((int(fields[column][-1]) + 5) % 10)
    path.write_text("\n".join([*lines[:500], ";".join(fields), *lines[501:]]))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    users = built.sql(f"select distinct region from simus where weather_cell = {fields[0]}")["region"]
    assert {part for step, part in parts_built(built) if step == "coefficients"} == set(users) != set()


def test_editing_a_budget_rebuilds_that_policy_alone(built):
    built.edit("budget_eur_yr = 100_000", "budget_eur_yr = 50_000")
    assert {part for _, part in parts_built(built)} == {"", "small"}
    assert built.sql("select outlay_eur_yr from policy_summary where policy = 'small'").iloc[0, 0] <= 50_000


def test_editing_a_horizon_or_price_refits_no_model(built):
    built.edit("horizon_years = 20", "horizon_years = 15")
    built.edit("n_eur_kg = 1.2", "n_eur_kg = 2.0")
    steps = {step for step, _ in parts_built(built)}
    assert "options" in steps and not steps & {"coefficients", "projections", "epic"}


def test_what_leaves_the_study_leaves_the_lake(built):
    gone = built.regions[0]
    built.edit_hypercube(lambda rows: rows[rows["region"] != gone])
    built.edit('name = "small"', 'name = "renamed"')
    assert built.build() == []
    assert not list(built.lake.rglob(f"{gone}.*")) and not list(built.lake.rglob("small.*"))
    assert set(built.sql("select policy from policy_summary")["policy"]) == {"renamed", "large/../it's"}
    assert built.sql("select message from notes")["message"].str.contains(gone).any()


def test_a_deleted_or_altered_table_is_restored(built, original):
    first, second, _ = built.regions
    (built.lake / f"tables/coefficients/{first}.parquet").unlink()
    (built.lake / f"tables/hypercube/{second}.parquet").write_bytes(b"PAR1")
    built.build()
    assert built.tables() == original.tables()


def test_one_bad_region_spares_the_rest(built):
    bad, *good = built.regions
    built.edit_hypercube(spoilt, bad)
    assert [(failure.step.name, failure.part) for failure in built.build()] == [("coefficients", bad)]
    for name in ("coefficients", "projections", "options"):
        assert sorted(built.sql(f"select distinct region from {name}")["region"]) == good
    assert (
        not (built.lake / "tables/policy_summary").exists()
        and not (built.lake / "tables/assignments").exists()
    )
    assert parts_built(built) == set()  # not tried again

    built.edit("[regions]", f'exclude_regions = ["{bad}"]\n[regions]')
    assert built.build() == []
    assert sorted(built.sql("select distinct region from assignments")["region"]) == good
    assert built.sql("select message from notes where kind = 'left_out'")["message"].str.contains(bad).any()


def test_a_policy_goes_as_soon_as_its_inputs_change(built):
    built.edit_hypercube(one_simu_raised, built.regions[0])
    built.build(until="ingest")
    assert not (built.lake / "tables/policy_summary").exists()
    assert not (built.lake / "report/index.html").exists()


def test_bad_input_leaves_the_lake_as_it_was(built):
    before = built.stamps()
    built.edit('unit = "g/kg"', 'unit = "g/kg"\nscale = 0.9')  # a good change, which must not be kept either
    built.edit_hypercube(lambda rows: rows.drop(columns="year"))
    with pytest.raises(InputError, match=r"hypercube\.parquet.*year"):
        built.build()
    assert built.stamps() == before


@pytest.mark.parametrize(
    ("section", "present", "absent"),
    [
        ("regions", "simus", "hypercube"),
        ("weather", "assignments", "weather_monthly"),
        ("epic", "simus", "options"),
    ],
)
def test_the_rest_is_built_when_a_section_is_left_out(built, section, present, absent):
    sections = re.split(r"(?m)^(?=\[)", built.study.read_text())
    built.study.write_text("".join(each for each in sections if not each.startswith(f"[{section}")))
    assert not any("unexpected" in failure.reason for failure in built.build())
    assert (built.lake / "tables" / present).exists() and not (built.lake / "tables" / absent).exists()
