import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from soc_pipeline import simulate
from soc_pipeline.app.building import check
from soc_pipeline.contracts.responses import Conditions
from soc_pipeline.core.errors import InputError
from soc_pipeline.metamodel.paths import carbon_paths
from soc_pipeline.outlook import tables
from soc_pipeline.outlook.baseline import baseline_tables, region_draws
from soc_pipeline.outlook.chance import Chance
from soc_pipeline.outlook.settings import Outlook
from soc_pipeline_tests.metamodel.land import make_land

LEVELS = [0.05, 0.25, 0.5, 0.75, 0.95]


def test_means_are_the_projections_weighted_by_cropland(uneven):
    rows = uneven[1].sql("""
        with own as (select country, sum(mean * cropland_ha) as t_c, sum(cropland_ha) as ha
                     from projections join simus using (simu_id)
                     where scenario = baseline and response = 'soc' and year = 2010 group by country)
        from own left join baseline_years on place = country and level = 'country' and year = 2010
    """)
    assert_allclose(rows.soc_t_c, rows.t_c)
    assert_allclose(rows.soc_t_c_ha, rows.t_c / rows.ha)


def test_overall_quantiles_come_from_the_generators_summed_draws(uneven):
    lake = uneven[1]
    draws = pd.concat(simulate(lake).totals()).pivot_table("soc_t_c", "draw", "year", "sum")
    row = lake.sql("from baseline_periods where level = 'overall' and first_year = 2031").iloc[0]
    change = (draws[2040] - draws[2030]) / 10 / row.cropland_ha
    assert_allclose(
        row[tables.quantile_names(tables.TOTAL_CHANGE)].tolist(), change.quantile(LEVELS), atol=1e-5
    )
    assert row.climate == "no climate change" and row.extrapolated


def test_a_sum_covers_only_the_years_that_all_its_regions_have(uneven):
    years = uneven[1].sql("""
        select level, min(year) as first, max(year) filter (not extrapolated) as simulated,
               count(distinct cropland_ha) as areas
        from baseline_years where level != 'country' group by level, place order by all
    """)
    assert years.drop(columns="level").to_numpy().tolist() == [
        [1985, 2015, 1],
        [1980, 2015, 1],
        [1980, 2020, 1],
        [1985, 2020, 1],
    ]


def test_simu_quantiles_describe_epics_own_yearly_changes(sample_lake):
    shares = ", ".join(
        f"sum(s.cropland_ha * (change < {name})::int) / sum(s.cropland_ha)"
        for name in tables.quantile_names(tables.SIMU_CHANGE)
    )
    below = sample_lake.sql(f"""
        with epic as (select simu_id, soc_t_c_ha - lag(soc_t_c_ha) over (partition by simu_id order by year)
                      as change from hypercube where scenario = 'NBAU_R60' qualify change is not null)
        select {shares} from epic join simus s using (simu_id), baseline_periods
        where level = 'overall' and kind = 'simulated'
    """)
    assert_allclose(below.iloc[0], LEVELS, atol=0.03)


def test_a_case_by_hand():
    """Two regions whose draws mirror each other, so that their total is certain."""
    growth = np.linspace(-0.995, 0.995, 200)
    regions = []
    for region, ha, swing, spread in (("A1", 100, 3, (0, 1)), ("A2", 300, -1, (1, 2))):
        rows = pd.DataFrame({"year": [2000, 2001, 2002], "soc_t_c_ha": [100, 100.5, 101]}).assign(
            region=region, country="A", cropland_ha=ha, climate="", resampled=False, extrapolated=False
        )
        rows["draws_t_c_ha"] = [100 + 0 * growth, 100.5 + 0 * growth, 101 + swing * growth]
        rows["simu_change_t_c_ha_yr"] = [np.linspace(*spread, 201)[1::2]] * 3
        regions.append(pa.Table.from_pandas(rows))
    _, rows, notes = baseline_tables(regions, Outlook(periods=((2001, 2002),)))
    rows = rows.set_index("place")

    assert_allclose(rows.change_t_c_ha_yr, 0.5)
    assert_allclose(rows.change_pct_yr, 100 * (1.01**0.5 - 1))
    # The target needs 100.8016 t/ha.
    assert rows.target_probability.to_dict() == {"A": 1, "all": 1, "A1": 0.535, "A2": 0.6}
    assert_allclose(rows.loc["A", tables.quantile_names(tables.TOTAL_CHANGE)].tolist(), 0.5, atol=1e-5)
    mixture = [0.2, 1, 4 / 3, 5 / 3, 1 + 0.7 / 0.75]
    assert_allclose(rows.loc["A", tables.quantile_names(tables.SIMU_CHANGE)].tolist(), mixture, atol=0.005)
    assert rows.median_minus_mean_pct["A"] == pytest.approx(100 * (4 / 3 - 0.5) / 0.5, abs=1)
    assert "in 2001-2002 by +0.500 t C/ha a year" in notes[0].message


def test_years_decades_and_the_whole_period_tell_one_story(uneven):
    lake = uneven[1]
    years = lake.sql("from baseline_years where place = 'XA01' and year <= 2020").set_index("year")
    periods = lake.sql("from baseline_periods where place = 'XA01' and last_year <= 2020").groupby("kind")
    whole = periods.change_t_c_ha_yr.mean()["simulated"]
    assert np.isnan(years.change_t_c_ha_yr[1980]) and whole == pytest.approx(years.change_t_c_ha_yr.mean())
    assert whole == pytest.approx(periods.change_t_c_ha_yr.mean()["decade"])
    assert whole == pytest.approx((years.soc_t_c_ha[2020] - years.soc_t_c_ha[1980]) / 40)


def test_climates_are_kept_apart_and_an_assumed_trend_is_no_result():
    rates = pd.DataFrame({"climate": ["mild", "hot"], "warming_c_yr": [0.01, 0.06], "prcp_change_pct_yr": 0})
    model = make_land(n_simus=3, n_years=12).fit(rates, quantiles=[0.5]).model
    paths = [carbon_paths(model, 2030, conditions=Conditions(climate=name)) for name in rates.climate]
    draws = pa.concat_tables(region_draws(each, np.ones(3), "X", Chance(0, 100, 1)) for each in paths)
    years, periods, notes = baseline_tables([draws], Outlook())
    stock = years.query("level == 'overall'").pivot(index="year", columns="climate", values="soc_t_c_ha")
    assert (stock.hot == stock.mild).iloc[:12].all() and (stock.hot < stock.mild).iloc[12:].all()
    assert [note.kind for note in notes] == ["result"] and "in the climate hot" in notes[0].message
    _, periods, notes = baseline_tables([draws], Outlook(), inputs_assumed=True)
    assert periods.target_probability.isna().all()
    assert [note.kind for note in notes] == ["assumption", "result"] and "less in the climate hot" in notes[
        1
    ].message
    with pytest.raises(InputError, match="several climates"):
        carbon_paths(model, 2030)


def test_periods_outside_the_years_are_refused(uneven):
    outlook = Outlook(periods=((1982, 1990), (2040, 2060)))
    problems, _ = check(uneven[0].model_copy(update={"outlook": outlook}))
    assert "".join(problems).count("is not between the first simulated year, 1985") == 2
    with pytest.raises(ValueError, match="ends before it starts"):
        Outlook(periods=((2030, 2020),))
