import os

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from soc_pipeline.core.errors import InputError
from soc_pipeline.sources.epic import ingest as ingestion
from soc_pipeline.sources.epic import split


@pytest.fixture
def cube():
    key = {"simu_id": [1, 2, 3], "scenario": ["base", "more"], "year": [2000, 2001, 2002]}
    rows = pd.MultiIndex.from_product(key.values(), names=key).to_frame(index=False)
    more = rows["scenario"] == "more"
    return rows.assign(
        soc_t_c_ha=50 + np.arange(len(rows)) / 4,
        n_applied_kg_ha=100.0 + 50 * more + rows["year"] - 2001,
        residue_retention_pct=30.0 + 60 * more,
        yield_t_dm_ha=[6.0, 8.0, np.nan] * 6,
        residue_removed_t_dm_ha=2.0,
        crop=["WWHT", "CORN", None] * 6,
    )


def test_rows_and_scenarios(ingest, cube):
    result = ingest(cube)
    pd.testing.assert_frame_equal(result.rows[cube.columns], cube)
    assert result.rows["region"].tolist() == ["AA"] * 12 + ["BB"] * 6
    assert result.rows["residue_c_t_c_ha"].isna().all()
    assert result.scenarios.loc["more"].fillna("").tolist() == ["AA", 150, 90, "", 2, 2000, 2002, "EPIC"]
    assert result.job.notes == []


@pytest.mark.parametrize(("kind", "few_stretches"), [("csv", 0), ("parquet", 2)])
def test_order_pieces_threads_and_spilling_change_no_byte(
    ingest, cube, tmp_path, monkeypatch, kind, few_stretches
):
    expected = ingest(cube).bytes
    for start in range(4):
        piece = cube.sample(frac=1, random_state=0)[start::4]
        path = tmp_path / f"piece{start}.{kind}"
        piece.to_csv(path, index=False) if kind == "csv" else piece.to_parquet(path)
    monkeypatch.setattr(split, "BUFFER_BYTES", 200)
    monkeypatch.setattr(split, "DEAL_ROWS", 6)
    monkeypatch.setattr(split, "_FEW_STRETCHES", few_stretches)
    assert ingest(path=f"piece*.{kind}", threads=3).bytes == expected


def test_parquet_in_region_order_is_not_spilt(ingest, cube, tmp_path, monkeypatch):
    for simu, rows in cube.groupby("simu_id"):
        rows.to_parquet(tmp_path / f"simu{simu}.parquet")
    held = []
    pop = split.RegionBuffer.pop
    monkeypatch.setattr(
        split.RegionBuffer, "pop", lambda self, n: held.append(len(self.rows)) or pop(self, n)
    )
    ingest(path="simu*.parquet")
    assert held == [1, 1]


def test_the_join_loses_nothing_unnamed(ingest, cube):
    rows = cube.query("not (simu_id == 2 and scenario == 'base')")
    result = ingest(rows, regions={1: "AA", 2: "AA", 4: "AA", 5: "CC"})
    unknown = result.note("not among the SimUs")
    assert unknown.simu_ids == (3,) and "6 EPIC rows" in unknown.message
    assert len(result.rows) == len(rows) - 6
    assert "CC" in result.note("no EPIC rows").message
    assert result.note("No EPIC run").simu_ids == (4,)
    assert result.note("baseline scenario was not run").simu_ids == (2,)
    assert "base" in result.note("every scenario").message


def test_a_region_without_any_stock_is_kept(ingest, cube):
    cube.loc[cube["simu_id"] == 3, "soc_t_c_ha"] = np.nan
    result = ingest(cube)
    assert len(result.rows) == len(cube)
    assert result.note("no soil carbon").simu_ids == (3,)


def test_baselines_may_differ_by_simu(ingest, cube):
    rows = cube.query("simu_id != 3 or scenario == 'more'")
    assert ingest(rows, baseline=["base", "more", "more"]).job.notes == []


def test_a_study_needs_no_baseline(ingest, cube):
    assert ingest(cube.assign(rotation="MW"), baseline=None).job.notes == []


def test_another_rotation_shows_in_the_crops(ingest, cube):
    cube.loc[10, "crop"] = "RAPE"
    with pytest.raises(
        InputError, match=r"SimU 2, scenario more was run on RAPE, WWHT, but .* on CORN, WWHT"
    ):
        ingest(cube)
    assert ingest(cube, accept_other_rotation=True).note("change of rotation").simu_ids == (2,)


def test_excluded_regions_cannot_refuse(ingest, cube):
    twice = pd.concat([cube, cube[-1:]])
    with pytest.raises(
        InputError, match=r"cube\.parquet: duplicate rows for SimU 3, scenario more, year 2002"
    ):
        ingest(twice)
    with pytest.raises(InputError, match=r"cube\.parquet: soc_t_c_ha .*kg/ha"):
        ingest(cube.assign(soc_t_c_ha=52_000.0), study={"exclude_regions": ["BB"]})
    twice.loc[twice["simu_id"] == 3, "soc_t_c_ha"] = 1e9
    result = ingest(twice, baseline=["base", "base", "other"], study={"exclude_regions": ["BB"]})
    assert set(result.rows["region"]) == {"AA"} and result.job.notes == []


def test_scenarios_from_names_and_the_study(ingest, cube, tmp_path):
    for scenario, rows in cube.groupby("scenario"):
        rows[["simu_id", "year", "soc_t_c_ha"]].to_csv(tmp_path / f"soc_{scenario}.csv.gz", index=False)
    stated = {
        "base": {"n_applied_kg_ha": 80},
        "more": {"n_applied_kg_ha": 90, "residue_retention_pct": 60, "practice": "notill"},
    }
    result = ingest(path="*.gz", name_pattern="soc_(?P<scenario>.*)", scenarios=stated)
    assert result.scenarios["practice"].tolist() == ["base", "notill"]
    assert result.note("yield_t_dm_ha").simu_ids == (1, 2, 3)
    assert_allclose(result.scenarios[["n_applied_kg_ha", "residue_retention_pct"]], [[80, np.nan], [90, 60]])


def test_labels_and_regions_stay_text(ingest, cube):
    result = ingest(cube.replace({"more": "'; drop {x}"}), regions={1: "../up", 2: "../up", 3: "NO"})
    assert set(result.rows["region"]) == {"../up", "NO"} and "'; drop {x}" in result.scenarios.index
    assert all(".." not in name for name in result.job.outputs)


def test_without_simus_the_files_are_only_checked(ingest, cube):
    result = ingest(cube, regions={})
    assert result.job.outputs == {} and result.note("without [simus]")


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        ({}, {"baseline": "bsae"}, "baseline bsae .* one of base, more"),
        ({}, {"regions": {7: "AA"}}, "none of its SimUs"),
        ({}, {"soc_depth_cm": 15}, "soc_depth_cm is 15, but the soil's stock reaches 30"),
        ({}, {"scenarios": {"less": {}}}, "no row has the scenario less"),
        ({}, {"select": {"irrigation": "rf"}}, "Name the irrigation column"),
        ({"n_applied_kg_ha": np.nan}, {}, "scenario base has no fertiliser N"),
        ({"residue_retention_pct": 0.6}, {}, 'unit = "fraction"'),
        ({"soc_t_c_ha": 52_000.0}, {}, "kg/ha"),
        ({"soc_t_c_ha": 5.2}, {"soc0": 50}, "0.104 times the soil's"),
        ({"practice": ["a", "b"] * 9}, {}, "mixes the practices a, b"),
    ],
)
def test_refusals(ingest, cube, change, settings, message):
    with pytest.raises(InputError, match=message):
        ingest(cube.assign(**change), **settings)


def test_peat_passes_and_a_shallow_stock_is_doubted(ingest, cube):
    assert ingest(cube.assign(soc_t_c_ha=600.0), soc0=550).job.notes == []
    assert ingest(cube, soc0=110).note("times the soil's").kind == "warning"


@pytest.mark.parametrize(
    ("limit", "message"), [("MAX_REGION_ROWS", "region AA"), ("MAX_LABELS", "crop labels")]
)
def test_limits(ingest, cube, monkeypatch, limit, message):
    monkeypatch.setattr(ingestion, limit, 1)
    with pytest.raises(InputError, match=message):
        ingest(cube)


def test_a_partitioned_folder_is_one_table(ingest, cube, tmp_path):
    cube["scenario"] = cube["scenario"].replace("more", "more N/ha")
    renamed = cube.rename(columns={"simu_id": "unit"})
    renamed.to_parquet(tmp_path / "parts", partition_cols=["scenario", "unit"])
    (tmp_path / "parts" / "_SUCCESS").touch()
    assert ingest(path="parts", columns={"simu_id": "unit"}).bytes == ingest(cube).bytes


def test_files_split_by_variable_are_joined(ingest, cube, tmp_path):
    key = ["simu_id", "scenario", "year"]
    stock = cube[[*key, "soc_t_c_ha"]].rename(columns={"soc_t_c_ha": "C"})
    stock[::-1].to_csv(tmp_path / "v1.csv", index=False)
    cube.drop(columns="soc_t_c_ha").to_csv(tmp_path / "v2.csv", index=False)
    settings = {"path": "v*.csv", "columns": {"soc_t_c_ha": "C"}}
    assert ingest(**settings).bytes == ingest(cube).bytes

    stock[:1].to_csv(tmp_path / "v3.csv", index=False)
    with pytest.raises(InputError, match="duplicate rows for SimU 1, scenario base, year 2000"):
        ingest(**settings)
    cube.drop(columns="soc_t_c_ha").assign(C=50).to_csv(tmp_path / "v3.csv", index=False)
    with pytest.raises(InputError, match=r"v1\.csv|v2\.csv"):  # these two have lost columns
        ingest(**settings)


def test_a_file_that_has_lost_its_yields_is_refused_until_that_is_accepted(ingest, cube, tmp_path):
    cube.query("scenario == 'base'").to_csv(tmp_path / "base.csv", index=False)
    more = cube.query("scenario == 'more'").rename(columns={"yield_t_dm_ha": "grain"})
    more.to_csv(tmp_path / "more.csv", index=False)
    with pytest.raises(InputError, match=r'more\.csv: has no column yield_t_dm_ha.*add "yield_t_dm_ha"'):
        ingest(path="*.csv")
    rows = ingest(path="*.csv", study={"operation": {"accept_missing": ["yield_t_dm_ha"]}}).rows
    assert rows.groupby("scenario")["yield_t_dm_ha"].count().to_dict() == {"base": 6, "more": 0}
    assert set(ingest(path="*.csv", select={"scenario": ["base"]}).rows["scenario"]) == {"base"}


def test_the_files_own_regions(ingest, cube):
    placed = cube.assign(zone=cube["simu_id"].map({1: "AA", 2: "AA", 3: "BB"}))
    columns = {"region": "zone"}
    expected = ingest(cube).bytes
    assert ingest(placed, regions={}, columns=columns).bytes == expected
    result = ingest(placed.replace({"BB": "B9"}), columns=columns)
    assert result.bytes == expected
    assert result.note("B9 (here BB)").simu_ids == (3,)


def test_simus_without_any_region_give_no_hypercube(ingest, cube):
    result = ingest(cube, regions={1: None})
    assert result.note("without [regions]") and result.scenarios.empty


@pytest.mark.parametrize("code", [0, 999])
def test_a_code_within_the_range_of_stocks_is_caught_by_its_leap(ingest, cube, code):
    cube.loc[4, "soc_t_c_ha"] = code
    with pytest.raises(InputError, match=f"SimU 1, scenario more goes from 50.75 in 2000 to {code} in 2001"):
        ingest(cube)
    assert ingest(cube, missing=[code]).note("no soil carbon").simu_ids == (1,)


def test_units_that_leave_each_value_possible(ingest, cube):
    with pytest.raises(InputError, match=r"yield_t_dm_ha is at most 0\.008 t/ha"):
        ingest(cube, columns={"yield_t_dm_ha": {"unit": "kg/ha"}})
    cube.loc[cube["simu_id"] == 3, "soc_t_c_ha"] /= 10
    assert ingest(cube, soc0=50).note("differ more than").simu_ids == (3,)


@pytest.mark.parametrize("name", ["a%41", "a?b", "a!b", "a\\b", os.fsdecode(b"caf\xe9")], ids=ascii)
@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_any_legal_name_is_read_also_through_a_linked_folder(ingest, cube, tmp_path, name, kind):
    for folder in ("runs", "elsewhere"):
        (tmp_path / folder).mkdir()
    content = cube.to_csv(index=False).encode() if kind == "csv" else cube.to_parquet()
    (tmp_path / "elsewhere" / f"{name}.{kind}").write_bytes(content)
    (tmp_path / "runs" / name).symlink_to(tmp_path / "elsewhere")
    pd.testing.assert_frame_equal(ingest(path="runs").rows[cube.columns], cube)


def test_labels_that_look_the_same_are_the_same(ingest, cube, tmp_path):
    for scenario, typed in (("base", "base"), ("more", "dungfu\u0308hrung")):
        cube[cube["scenario"] == scenario].drop(columns="scenario").to_csv(
            tmp_path / f"run_{typed}.csv", index=False
        )
    stated = {"dungf\u00fchrung\u00a0": {"practice": "manure"}}
    result = ingest(path="run_*", name_pattern="run_(?P<scenario>.*)", scenarios=stated)
    assert result.scenarios["practice"]["dungf\u00fchrung"] == "manure"
