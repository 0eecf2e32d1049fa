"""The room that each practice has, on a region that is worked by hand."""

from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from soc_pipeline.simulation.combinations import combinations, farming_scenarios
from soc_pipeline.simulation.doubt import room_relative_sds
from soc_pipeline.simulation.farming import farming_today
from soc_pipeline.simulation.management import ScenarioManagement
from soc_pipeline.simulation.practices import BUILT_IN
from soc_pipeline.simulation.settings import Simulation
from soc_pipeline.simulation.tables import TODAYS_PRACTICE
from soc_pipeline.simulation.today import Today, TodaysPractice, todays_practice

MILD = {"tmean_c": np.full(12, 11.0), "prcp_mm": np.full(12, 60.0), "pet_mm": np.full(12, 40.0)}
CROPS = pd.DataFrame(
    {
        "crop": ["winter wheat", "spring barley", "sugar beet", "grass", "fallow"],
        "area_ha": [400.0, 200, 200, 50, 150],
        "yield_t_dm_ha": [6, 4.5, 16, 7, np.nan],
    }
)


def scenarios(crops=CROPS, normals=MILD, **settings):
    simulation = Simulation(**settings)
    today = farming_today(crops, todays_practice(simulation.today, "FRB0", "FR", 5.5, normals))
    return farming_scenarios(
        today, [simulation.practice_in(name, "FRB0", "FR") for name in simulation.practice_names]
    )


def test_each_practice_has_only_its_room():
    rooms = {name: scenarios()[name,].adopted_share[name] for name in BUILT_IN}
    assert rooms == pytest.approx(
        {
            "ley": 0.25 - 0.05,
            "straw": 0.3 * 0.6,
            "cover_crop": 0.4 * (0.6 / 0.8 - 0.2),
            "reduced_tillage": 0.6 * 0.74,
            "no_tillage": 0.6 * (0.74 + 0.22 / 2),
            "compost": 0.026 / 1.47,
            "manure": 0.1 / 1.66,
        }
    )


def test_a_ley_displaces_harvests_and_takes_no_straw_or_cover_crop():
    found = scenarios()
    both, kept = found["ley", "straw", "cover_crop"], 1 - 0.2 / 0.8
    for name in ("straw", "cover_crop"):
        assert both.adopted_share[name] == pytest.approx(kept * found[name,].adopted_share[name])
    harvest = ScenarioManagement([found[()], found["ley",]]).harvest_t_dm_ha
    np.testing.assert_allclose(harvest[:, 1], harvest[:, 0] * [kept, kept, kept, 1, 1])
    assert both.emissions_t_co2e_ha == pytest.approx(kept * 0.11 * 0.22)


def test_no_till_lowers_the_yield_of_what_it_sows():
    changed = scenarios()["no_tillage",].yield_t_dm_ha
    np.testing.assert_allclose(changed, [6 * (1 - 0.051 * 0.85), 4.5 * (1 - 0.051 * 0.85), 16, 7, 0])


@pytest.mark.parametrize("autumn", [{"tmean_c": np.full(12, 6.0)}, {"prcp_mm": np.full(12, 10.0)}])
def test_a_cold_or_dry_autumn_leaves_no_room_for_cover_crops(autumn):
    assert scenarios(normals=MILD | autumn)["cover_crop",].adopted_share["cover_crop"] == 0


@given(st.lists(st.floats(0, 1000), min_size=5, max_size=5), st.floats(0, 100), st.floats(0, 2))
def test_land_is_conserved_and_supply_is_kept(areas, share_pct, supply):
    today = {"cover_crop_pct": share_pct, "straw_baled_pct": share_pct, "spare_compost_t_c_ha": supply}
    found = scenarios(CROPS.assign(area_ha=np.add(areas, [1e-3, 0, 0, 0, 0])), today=today)
    management = ScenarioManagement(list(found.values()))
    np.testing.assert_allclose(management.land_share.sum(axis=0) + management.stacked("new_ley_share"), 1)
    assert management.added_t_c_ha["compost"].max() <= supply + 1e-12
    drivers = management.over_years(np.array([True]))
    assert (drivers.reduced_till_share + drivers.no_till_share).max() <= 1 + 1e-9
    assert min(each.t_c_ha.min() for each in drivers.inputs) >= -1e-12


@pytest.mark.parametrize(("material", "supply"), [("compost", "compost"), ("slurry", "manure")])
def test_a_studys_own_amendment_shares_the_supply(material, supply):
    own = {"carbon_t_c_ha_yr": 2, "cost_eur_ha_yr": 100, "material": material}
    found = scenarios(practices={"own": own, supply: {"land_pct": 5}}, today={f"spare_{supply}_t_c_ha": 0.2})
    used_t_c_ha = 0.05 * BUILT_IN[supply].defaults.carbon_t_c_ha_yr
    assert found["own",].adopted_share["own"] == pytest.approx(0.1)
    assert found[supply, "own"].adopted_share["own"] == pytest.approx((0.2 - used_t_c_ha) / 2)
    assert scenarios(practices={"own": own})[supply, "own"].adopted_share["own"] == 0


def test_a_practices_name_is_read_as_labels_are():
    settings = Simulation(practices={"straw\u00a0": {"cost_eur_ha_yr": 5}}, leave_out=[" ley"])
    assert settings.practice_in("straw", "FRB0", "FR").cost_eur_ha_yr == 5
    assert set(settings.practice_names) == set(BUILT_IN) - {"ley"}


def test_a_place_replaces_one_default_and_keeps_the_rest():
    settings = Today(straw_baled_pct={"DK": 55, "DK01": 70}, no_tillage_pct=9)
    places = [("DK01", "DK"), ("DK02", "DK"), ("FRB0", "FR")]
    found = [todays_practice(settings, *place, 5, MILD) for place in places]
    assert [(each.straw_baled_pct, each.no_tillage_pct) for each in found] == [(70, 9), (55, 9), (30, 9)]
    assert (
        [field.name for field in fields(TodaysPractice)]
        == list(Today.model_fields)
        == TODAYS_PRACTICE.names[1:]
    )


def test_the_doubt_about_today_reaches_each_practice():
    def doubts(**today):
        found = room_relative_sds(scenarios(today=today)[()], [entry.defaults for entry in BUILT_IN.values()])
        return dict(zip(BUILT_IN, found, strict=True))

    usual = doubts()
    assert (usual["straw"], usual["compost"]) == pytest.approx((0.4, 0.4))
    assert usual["cover_crop"] == pytest.approx(np.hypot(0.4, 0.4 * 0.2 / 0.55))  # its growth, and its room
    assert usual["ley"] > 0.4  # its land is observed, but its gain is a small difference
    assert not any(doubts(doubt_pct=0).values())


def test_a_practice_of_the_studys_own():
    own = {
        "carbon_t_c_ha_yr": 0.5,
        "cost_eur_ha_yr": {"FR": 70},
        "emissions_t_co2e_ha_yr": 0.2,
        "land_pct": 20,
    }
    found = scenarios(practices={"clover": own})
    clover = found["clover",]
    assert len(found) == 144 and len(combinations(BUILT_IN)) == 72
    assert (clover.added_t_c_ha["green_manure"], clover.emissions_t_co2e_ha) == pytest.approx((0.1, 0.04))
    assert Simulation(practices={"clover": own}).practice_in("clover", "DE11", "DE").land_pct == 0  # no cost


def test_costs_do_not_bear_on_the_soil_but_for_where_a_practice_has_one():
    def soil_settings(straw, clover):
        own = {"clover": {"carbon_t_c_ha_yr": 0.5, "cost_eur_ha_yr": clover}}
        return Simulation(practices=own | straw).without_costs()

    usual = soil_settings({}, {"FR": 70})
    assert soil_settings({"straw": {"cost_eur_ha_yr": 5}}, {"FR": 90}) == usual
    assert [usual.practice_in("clover", f"{code}11", code).land_pct for code in ("FR", "DE")] == [100, 0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"practices": {"cover_crops": {"cost_eur_ha_yr": 60}}}, "Correct the name"),
        ({"practices": {"straw": {"material": "biochar"}}}, "most similar"),
        ({"leave_out": ["leys"]}, "not one of"),
        (
            {
                "practices": {
                    name: {"carbon_t_c_ha_yr": 1, "cost_eur_ha_yr": 1} for name in "abcdefghijklmnop"
                }
            },
            "4,718,592",
        ),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(ValidationError, match=message):
        Simulation(**settings)
