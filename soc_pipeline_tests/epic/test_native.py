import random
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from soc_pipeline.core.errors import InputError

NATIVE = {"format": "native", "path": "runs", "name_pattern": r"(?P<simu_id>\d+)_(?P<scenario>.+)"}
SAMPLE = r"(?P<simu_id>\d{4})(?P<scenario>[BLMH]R(?P<residue_retention_pct>\d\d))"
ACM = """  YR  RT#    OCPD     TOC
 1980   1   40.00    66.8
 1981   2   41.00    68.6
 1982   3   42.00    67.9
 1983   4   43.00    67.0
"""
ACY = """  YR  RT# CPNM   YLDG    YLDF     FTN     IHVD 
 1980   1 WWHT   0.000   0.000    20.0        0
 1981   2 WWHT   4.000   1.000   100.0 19810701
 1981   2 CORN   6.000   2.000    50.0 19811020
 1982   3 CORN   0.000   0.000    70.0 19821020
 1983   4 CORN   5.000   1.500    80.0 19831020
 1983   4 WWHT   0.000   0.000    25.0 19810701
"""  # noqa: W291
ACN = """         1980   1   1     ATMOS CO2 = 339. ppm
       DEPTH(m)        0.10        0.20        0.40
     WOC(kg/ha)      15000.      14000.      20000.         49.
         1980  12  31     ATMOS CO2 = 339. ppm
       DEPTH(m)        0.10        0.20        0.40
     WOC(kg/ha)      16000.      14000.      20000.         50.
"""


@pytest.fixture
def write(tmp_path):
    def write_run(stem="1_base", **files):
        for kind, text in {"ACM": ACM, "ACY": ACY, **files}.items():
            path = tmp_path / "runs" / f"{stem}.{kind}"
            path.parent.mkdir(exist_ok=True, parents=True)
            path.write_text(text)

    return write_run


def test_crops_of_a_year(ingest, write):
    write()
    result = ingest(**NATIVE)
    assert_allclose(result.rows["yield_t_dm_ha"], [np.nan, 10, 0, 5])  # unharvested, two crops, failed, one
    assert_allclose(result.rows["residue_removed_t_dm_ha"], [np.nan, 3, 0, 1.5])
    assert_allclose(result.rows["n_applied_kg_ha"], [20, 150, 70, 105])
    assert result.rows["crop"].fillna("").tolist() == ["", "CORN", "CORN", "CORN"]
    assert result.note("several crops are harvested").simu_ids == (1,)


def test_runs_cut_short_keep_their_whole_years(ingest, write):
    write()
    write("2_base", ACM=ACM[:-11], ACY=ACY[: ACY.index("6.000")])
    write("3_base", ACM="")
    result = ingest(**NATIVE)
    short = result.rows.query("simu_id == 2")
    assert_allclose(short["soc_t_c_ha"], [40, 41, 42])
    assert_allclose(short["n_applied_kg_ha"], [20, np.nan, np.nan])
    assert result.note("fewer years").simu_ids == (2,)
    assert "3_base" in result.note("has no rows").message


def test_overflow_is_missing_and_named(ingest, write):
    write(ACM=ACM.replace("   41.00", "*" * 8), ACY=ACY.replace("   4.000", "*" * 8))
    result = ingest(**NATIVE)
    assert result.rows.loc[1, ["soc_t_c_ha", "yield_t_dm_ha"]].isna().all()
    assert "OCPD in 1_base.ACM" in result.note("asterisks").message


def test_profile_gives_the_starting_stock_and_checks_the_depth(ingest, write):
    write(ACN=ACN)
    assert_allclose(ingest(**NATIVE).rows["soc0_epic_t_c_ha"], 15 + 14 + 20 / 2)
    write(ACN=ACN, ACM=ACM.replace("40.00", "23.00"))
    with pytest.raises(InputError, match="down to about 15 cm"):
        ingest(**NATIVE)


def test_names_give_columns_and_must_match_whole(ingest, write):
    write("base/r60/  1x")
    write("base/r60/spinup_1x")
    pattern = r"(?P<scenario>\w+)/r(?P<residue_retention_pct>\d+)/(?P<simu_id>\d+)(?P<batch>x)"
    result = ingest(**{**NATIVE, "name_pattern": pattern})
    assert result.rows.loc[0, ["scenario", "residue_retention_pct", "batch"]].tolist() == ["base", 60, "x"]
    assert "spinup_1x.ACM" in result.note("do not match").message


def test_stock_in_another_unit(ingest, write):
    write(ACM=re.sub(r"   (4\d)\.00", r"\g<1>000.00", ACM))
    with pytest.raises(InputError, match=r"1_base\.ACM.*soc_t_c_ha.*kg/ha"):
        ingest(**NATIVE)
    assert ingest(**NATIVE, columns={"soc_t_c_ha": {"unit": "kg/ha"}}).rows["soc_t_c_ha"][0] == 40


def test_stock_alone_with_nitrogen_from_the_name(ingest, write):
    write("1_N80")
    pattern = r"(?P<simu_id>\d+)_(?P<scenario>N(?P<n_applied_kg_ha>\d+))"
    rows = ingest(format="native", path="runs/*.ACM", name_pattern=pattern, baseline="N80").rows
    assert_allclose(rows["n_applied_kg_ha"], 80)
    assert rows[["crop", "yield_t_dm_ha"]].isna().all(axis=None)


def test_refusals(ingest, write):
    write()
    write("3_base", ACM=ACM + ACM.partition("\n")[2])
    with pytest.raises(InputError, match=r"3_base\.ACM: line 6: year 1980 follows 1983"):
        ingest(**NATIVE)
    assert len(ingest(**NATIVE, study={"exclude_regions": ["BB"]}).rows) == 4
    write("again/1_base")
    with pytest.raises(InputError, match="same SimU and scenario"):
        ingest(**NATIVE)


def test_fuzzed_runs_are_ingested_or_refused(ingest, write):
    rng = random.Random(1)
    refused = 0
    for _ in range(24):
        files = {"ACM": ACM, "ACY": ACY, "ACN": ACN}
        kind = rng.choice(list(files))
        at = rng.randrange(len(files[kind]))
        files[kind] = files[kind][:at] + rng.choice("*9 -\nE") + files[kind][at + rng.choice([1, 1, 500]) :]
        write(**files)
        try:
            assert len(ingest(**NATIVE).rows)
        except InputError as error:
            assert "1_base" in str(error)
            refused += 1
    assert 2 < refused < 22


def assert_equals_reference(rows, reference, but=()):
    expected = pd.read_parquet(reference / "epic/hypercube/hypercube.parquet").query("simu <= 1006")
    expected = expected.sort_values(["run", "year"], ignore_index=True)
    expected["soc_t_c_ha"] = expected["soc_0_30_t_ha"]
    expected["residue_c_t_c_ha"] = expected["residue_c_kg_ha"] / 1000
    assert (rows["simu_id"].astype(str) + rows["scenario"]).tolist() == expected["run"].tolist()
    shared = [name for name in rows if name in expected and name not in ("scenario", *but)]
    assert len(shared) == 9 - len(but)
    pd.testing.assert_frame_equal(rows[shared], expected[shared], check_dtype=False, rtol=1e-12)


def test_native_study_equals_the_reference_rows(native_lake, reference):
    rows = native_lake.arrow("hypercube").to_pandas()
    assert_equals_reference(rows, reference)
    starts = rows.query("scenario == 'BR60'").groupby("simu_id")["soc0_epic_t_c_ha"].first()
    assert_allclose(
        starts, pd.read_csv(reference / "studies/epic_native/simus.csv")["soc0_t_c_ha"], atol=0.01
    )


def test_crop_files_give_the_same_nitrogen_as_annual_files(ingest, reference):
    rows = ingest(
        regions=dict.fromkeys(range(1001, 1007), "DE40"),
        baseline="BR60",
        format="native",
        path=str(reference / "epic/native/DE40/*.AC[MY]"),
        name_pattern=SAMPLE,
    ).rows
    assert_equals_reference(rows, reference, but=["residue_c_t_c_ha"])


def test_second_build(ingest, reference, tmp_path):
    for path in (reference / "epic/formats/epic1102_build1985").iterdir():
        shutil.copyfile(path, tmp_path / f"1_base{path.suffix}")
    with pytest.raises(InputError, match="down to about 10 cm"):
        ingest(**{**NATIVE, "path": "1_base.*"})
    rows = ingest(
        **{**NATIVE, "path": "1_base.*"}, soc_depth_cm=10, study={"soil": {"soc_depth_cm": 10}}
    ).rows
    names = ["soc_t_c_ha", "yield_t_dm_ha", "n_applied_kg_ha", "residue_c_t_c_ha", "soc0_epic_t_c_ha"]
    assert_allclose(rows.loc[0, names].astype(float), [21.89, 5.02, 130, 3.08123, 21.788])
    assert len(rows) == 41


def test_a_pattern_may_match_part_of_the_names_but_cut_no_number(ingest, write):
    write("run-1_base.v2")
    write("run-21_base.v2")
    result = ingest(**{**NATIVE, "name_pattern": r"(?P<simu_id>\d)_(?P<scenario>[a-z]+)"})
    assert result.rows["simu_id"].tolist() == [1] * 4
    assert "run-21_base.v2.ACM" in result.note("do not match").message


def test_manure_and_erosion_and_a_code_for_no_value(ingest, write):
    header = " RUN   YR     FNO    FNO3    FNH3     FCO     YOC\n"
    lines = (
        f"    1{year}   70.00  100.00   10.00 1050.00{yoc:8.2f}\n"
        for year, yoc in enumerate([120, 0, -99, 5], 1980)
    )
    write(ANN=header + "".join(lines))
    result = ingest(**NATIVE, missing=[-99])
    assert_allclose(
        result.rows[["n_applied_kg_ha", "organic_n_kg_ha", "amendment_c_t_c_ha"]], [[180, 70, 1.05]] * 4
    )
    assert_allclose(result.rows["eroded_c_t_c_ha"], [0.12, 0, np.nan, 0.005])
    assert result.scenarios["organic_n_kg_ha"]["base"] == 70
