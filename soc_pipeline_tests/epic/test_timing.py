import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from soc_pipeline.core.errors import InputError

YEARS = np.arange(2000, 2030)
FUTURES_COLUMNS = {
    "simu_id": "simu",
    "soc_t_c_ha": "soc_0_30_t_ha",
    "amendment_c_t_c_ha": {"name": "manure_c_kg_ha", "unit": "kg/ha"},
}


def run(scenario="base", first=2000, last=2029, **columns):
    """Three SimUs that gain 0.2 t C/ha and get 50 kg more N in each year in which they follow `more`."""
    following = (scenario != "base") & (first <= YEARS) & (last >= YEARS)
    one = pd.DataFrame(
        {
            "scenario": scenario,
            "year": YEARS,
            "soc_t_c_ha": 50 + 0.2 * following.cumsum(),
            "n_applied_kg_ha": 100.0 + 50 * following,
            "residue_retention_pct": 60.0,
            **columns,
        }
    )
    return pd.concat([one.assign(simu_id=simu) for simu in (1, 2, 3)], ignore_index=True)


def test_timed_runs_add_no_scenario(ingest):
    runs = run(), run("more"), run("more", first=2010, start_year=2010), run("more", last=2015, end_year=2015)
    result = ingest(pd.concat(runs))
    periods = result.rows.query("simu_id == 1").groupby(["scenario", "start_year", "end_year"]).size()
    assert periods.to_dict() == dict.fromkeys(
        [("base", 2000, 2029), ("more", 2000, 2015), ("more", 2000, 2029), ("more", 2010, 2029)], 30
    )
    assert result.scenarios["n_applied_kg_ha"].to_dict() == {"base": 100, "more": 150}


def test_the_key_grows_only_if_a_run_is_timed(ingest):
    rows = pd.concat([run(), run("more")])
    assert ingest(rows.assign(start_year=2000, end_year=2050)).bytes == ingest(rows).bytes


def test_a_run_that_branches_off_gets_the_years_that_it_shares(ingest):
    timed = run("more", first=2010, start_year=2010), run("more", last=2015, end_year=2015)
    branches = [each.query("year >= 2010") for each in timed]
    whole = ingest(pd.concat([run(), run("more"), *timed])).bytes
    assert ingest(pd.concat([run(), run("more"), *branches])).bytes == whole


def test_stated_nitrogen_holds_only_while_the_scenario_is_followed(ingest):
    rows = pd.concat([run(), run("more", first=2010)]).drop(columns="n_applied_kg_ha")
    stated = {
        "base": {"n_applied_kg_ha": 100},
        "more": {"n_applied_kg_ha": 170, "organic_n_kg_ha": 70, "start_year": 2010},
    }
    result = ingest(rows, scenarios=stated)
    more = result.rows.query("simu_id == 1 and scenario == 'more'").set_index("year")
    assert_allclose(more.loc[[2009, 2010], ["n_applied_kg_ha", "organic_n_kg_ha"]], [[100, 0], [170, 70]])
    assert result.scenarios["organic_n_kg_ha"].to_dict() == {"base": 0, "more": 70}
    stated["more"]["n_applied_kg_ha"] = 20
    with pytest.raises(InputError, match="70 kg/ha of organic N, but only 20"):
        ingest(rows, scenarios=stated)


@pytest.mark.parametrize(
    ("period", "setting", "year", "throughout"),
    [({"first": 2010}, "start_year", 2010, 2000), ({"last": 2012}, "end_year", 2012, 2029)],
)
def test_an_undeclared_period_is_refused_and_the_remedy_mends_it(ingest, period, setting, year, throughout):
    rows = pd.concat([run(), run("more", **period)])
    with pytest.raises(
        InputError, match=rf'set {setting} = {year} in \[epic.scenarios."more"\].*= {throughout}'
    ):
        ingest(rows)
    assert set(
        ingest(rows, scenarios={"more": {setting: year}}).rows.query("scenario == 'more'")[setting]
    ) == {year}
    assert setting not in ingest(rows, scenarios={"more": {setting: throughout}}).rows


@pytest.mark.parametrize("decimals", [0, 1, 2])
def test_a_slow_effect_is_no_late_start(ingest, decimals):
    slow = [
        run(f"gains {rate}", soc_t_c_ha=(50 + rate * (YEARS - 1999)).round(decimals))
        for rate in (0.002, 0.005, 0.02, 0.05)
    ]
    assert "start_year" not in ingest(pd.concat([run(), *slow])).rows


@pytest.mark.parametrize(("right", "typed"), [(2000, 1890), (2009, 1999), (2012, 2102), (2003, 2030)])
def test_one_mistyped_year_is_named(ingest, right, typed):
    rows = pd.concat([run(), run("more")], ignore_index=True)
    rows.loc[(rows["simu_id"] == 2) & (rows["scenario"] == "more") & (rows["year"] == right), "year"] = typed
    with pytest.raises(InputError, match=f"cube.parquet: SimU 2, scenario more has the year {typed}"):
        ingest(rows)


def test_a_label_that_is_mistyped_in_one_row_is_no_scenario(ingest):
    rows = pd.concat([run(), run("more")], ignore_index=True)
    rows.loc[3, "scenario"] = "Base"
    with pytest.raises(InputError, match="SimU 1, scenario Base, year 2003 is its region's only row"):
        ingest(rows)


def test_neighbouring_mistyped_years_are_named(ingest):
    rows = pd.concat([run(), run("more")], ignore_index=True)
    rows.loc[[0, 1], "year"] -= 100
    with pytest.raises(InputError, match="has the year 1900, but the runs of its region are of 2000 to 2029"):
        ingest(rows)


@pytest.mark.parametrize(("n_kg_ha", "organic_kg_ha"), [(170, 70), (300, 105), (100, 0)])
def test_the_extra_nitrogen_of_a_manured_run_is_organic_as_far_as_its_carbon_allows(
    ingest, n_kg_ha, organic_kg_ha
):
    manured = run("more", soc_t_c_ha=51, n_applied_kg_ha=n_kg_ha, amendment_c_t_c_ha=1.05)
    result = ingest(pd.concat([run(), manured]))
    assert_allclose(result.scenarios["organic_n_kg_ha"][["base", "more"]], [0, organic_kg_ha])
    assert "more" in result.note("taken to be organic").message


def test_uneven_years_are_no_typing_errors(ingest):
    rows = pd.concat([run(), run("more")], ignore_index=True)
    assert len(ingest(rows[rows["year"] % 10 == 0]).rows) == 18
    assert len(ingest(rows[(rows["year"] < 2005) | (rows["year"] > 2024)]).rows) == 60
    assert len(ingest(rows[(rows["year"] < 2029) | (rows.index == 29)]).rows) == 175


@pytest.fixture
def futures(ingest, reference):
    rows = pd.read_parquet(reference / "epic/futures/hypercube.parquet")
    regions = pd.read_csv(reference / "epic/futures/simu.csv").set_index("simu")["region"].to_dict()
    stated = {"NBAU_R60_manure": {"organic_n_kg_ha": 70}}
    return rows, lambda rows, baseline="NBAU_R60", scenarios=stated: ingest(
        rows, regions=regions, baseline=baseline, columns=FUTURES_COLUMNS, scenarios=scenarios
    )


def test_real_futures_keep_every_run(futures):
    rows, read = futures
    result = read(rows)
    assert len(result.rows) == 116_640 and len(result.scenarios) == 12
    assert not [note for note in result.job.notes if note.kind == "warning"]
    assert_allclose(
        result.scenarios.loc["NBAU_R60_manure", ["organic_n_kg_ha", "amendment_c_t_c_ha"]].astype(float),
        [70, 1.05],
        rtol=0.02,
    )
    assert result.scenarios.loc["N50_R60", "n_applied_kg_ha"] == pytest.approx(50, abs=1)


@pytest.mark.parametrize(
    ("scenario", "period", "remedy"),
    [
        *(
            (name, (2021, 2060), "start_year = 2021")
            for name in ("NBAU_R90", "N50_R60", "NBAU_R60_notill", "NBAU_R60_cover")
        ),
        ("NBAU_R90", (1980, 2000), "end_year = 2000"),
    ],
)
def test_real_timed_runs_under_another_name_are_refused(futures, scenario, period, remedy):
    rows, read = futures
    rows = rows.query("climate == 'stable'")
    timed = rows[
        (rows["scenario"] == scenario) & (rows[["start_year", "end_year"]] == list(period)).all(axis=1)
    ]
    both = pd.concat([rows.query("scenario == 'NBAU_R60'"), timed]).drop(columns=["start_year", "end_year"])
    with pytest.raises(InputError, match=remedy):
        read(both, scenarios={})
