"""The items of the account, worked by hand."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pydantic import ValidationError

from soc_pipeline.account.balance import per_tonne, zero_items
from soc_pipeline.account.crops import CEREALS, crop_group
from soc_pipeline.account.items import ITEMS
from soc_pipeline.account.settings import Accounting
from soc_pipeline.account.wetness import wetness_rows
from soc_pipeline.app.steps.policy import job_units
from soc_pipeline.contracts import responses as flow
from soc_pipeline.lake.step import Job

N2O = 44 / 28 * 273 / 1000  # t CO2e per kg N2O-N


def amounts(balance):
    return {item.name: balance.amount(item).item() for item in ITEMS}


def test_every_item_by_hand(balance):
    """A wet field keeps 2 t of straw, swaps 20 kg of fertiliser N for manure and compost, and loses grain."""
    flows = {
        flow.MINERAL_N: -20,
        flow.ORGANIC_N: 50,
        flow.AMENDMENT_C: 0.5,
        flow.COMPOST_C: 0.2,
        flow.GRAIN: -0.1,
        flow.STRAW_REMOVED: -2,
        flow.STRAW_RETAINED: 2,
        flow.ERODED_C: -0.01,
        flow.PRACTICE_COST: 30,
        flow.PRACTICE_EMISSIONS: 0.05,
    }
    materials = {"straw": 3, "manure": 2, "compost": 1}
    found = balance(7, flows, materials, units={"wetness": [1.3]}, permanence=0.9, additionality=0.8)
    synthetic = N2O * (0.016 + 0.11 * 0.014 + 0.24 * 0.011)
    straw, organic = N2O * (0.006 + 0.24 * 0.011), N2O * (0.006 + 0.21 * 0.014 + 0.24 * 0.011)
    expected = {
        "stored_elsewhere": 44 / 12 * (0.6 * 3 + 0.95 * 2 + 0.5 * 1),
        "avoided_erosion": 44 / 12 * 20 * 0.01,
        "n2o_fertiliser": 20 * -20 * synthetic,
        "n2o_straw": 20 * 12 * straw,
        "n2o_amendments": 20 * 50 * organic,
        "practice": 20 * 0.05,
        "manufacture": 20 * -20 * 0.0036,
        "grain_leakage": 20 * 0.1 * 0.9,
        "straw_leakage": 20 * 2 * 0.44 * 0.1 * 1.8,
        "amendment_leakage": 20 * (0.3 * 0.02 + 0.2 * 0.2) * 0.9,
        # Manure brings 30 kg N and compost 20, and so they replace 12 and 8 kg of the fertiliser.
        "other_fields": 20
        * (
            (0.95 * 12 + 0.5 * 8) * (synthetic + 0.0036) - 0.6 * 12 * straw - (0.95 * 30 + 0.5 * 20) * organic
        ),
        "fertiliser_cost": -24,
        "grain_cost": 22,
        "straw_cost": 100,
        "practice_cost": 30,
    }
    assert amounts(found) == pytest.approx(expected)
    values = list(expected.values())
    soil = 0.8 * 0.9 * (44 / 12 * 7 - sum(values[:2]))
    assert found.soil_removal_t_co2e.item() == pytest.approx(soil)
    assert found.net_t_co2e.item() == pytest.approx(soil - 0.8 * sum(values[2:11]))
    assert found.cost_eur_yr.item() == pytest.approx(128)


def test_the_manuals_example(balance):
    """Its ten years are twenty here, with half the yearly flows."""
    flows = {flow.MINERAL_N: 10, flow.GRAIN: 0.025, flow.STRAW_REMOVED: -1, flow.STRAW_RETAINED: 1}
    found = balance(3, flows, {"straw": 2.8}, units={"wetness": [1.2]})
    assert (found.net_t_co2e.item(), 2 * found.cost_eur_yr.item()) == pytest.approx((0.63, 113), abs=0.005)


def test_doubting_permanence_does_not_shrink_a_loss(balance):
    halved = balance([3, -3], units={"region": ["A", "A"]}, permanence=0.5)
    assert list(halved.net_t_co2e[:, 0]) == pytest.approx([5.5, -11])


def test_n2o_follows_the_climate_unless_the_study_states_factors(balance):
    units = {"wetness": [1.01, 0.99, 0.99, np.nan], "irrigated": [False, False, True, False]}
    item = next(item for item in ITEMS if item.name == "n2o_fertiliser")

    def share(**stated):
        return list(balance(0, {flow.MINERAL_N: 1}, units=units, **stated).amount(item)[:, 0] / 20 / N2O)

    leached = 0.24 * 0.011
    assert share() == pytest.approx([0.01754 + leached, 0.00555, 0.00555 + leached, 0.0111 + leached])
    assert share(direct_n2o_share=0.01, volatilised_n2o_share=0.01, leached_share=0.24) == pytest.approx(
        [0.0111 + leached] * 4
    )


def test_a_stated_direct_factor_also_holds_for_other_n(balance):
    kept = {flow.STRAW_RETAINED: 1}
    found = amounts(balance(0, kept, units={"wetness": [0.5]}, direct_n2o_share=0.02))
    assert found["n2o_straw"] == pytest.approx(20 * 6 * 0.02 * N2O)


def test_wetness_is_rain_over_evapotranspiration_in_the_last_twenty_years():
    keys = [[1, 2], range(1981, 2021), range(1, 13)]
    monthly = pd.MultiIndex.from_product(keys, names=["weather_cell", "year", "month"]).to_frame(index=False)
    monthly = monthly.assign(
        tmean_c=10.0, pet_mm=50.0, prcp_mm=40.0 * monthly.weather_cell * (monthly.year > 2000)
    )
    simus = pd.DataFrame(
        {"simu_id": [1, 2, 3, 4, 5], "region": "A", "lat": 50.0, "weather_cell": [1, 2, None, 1, 1]}
    )
    rows = wetness_rows(simus.assign(irrigation=["rf", "ir", None, "0.0", "Unirrigated"]), monthly)
    assert list(rows.wetness) == pytest.approx([0.8, 1.6, np.nan, 0.8, 0.8], nan_ok=True)
    assert list(rows.irrigated) == [False, True, False, False, False]

    # The user's own columns of the same names must not stand in for these.
    own = simus.assign(irrigated=["no", "yes", "no", "no", "no"], wetness=9.0)
    job = Job("", Path(), {"simus": pa.table(own), "simu_wetness": pa.table(wetness_rows(own, monthly))})
    pd.testing.assert_frame_equal(job_units(job)[rows.columns], rows)
    assert "wetness" not in job_units(Job("", Path(), {"simus": pa.table(own)}))


@pytest.mark.parametrize("replaced_kg", [0, 40, 70])
def test_manure_that_is_only_moved_gains_nothing(balance, replaced_kg):
    flows = {flow.AMENDMENT_C: 1, flow.ORGANIC_N: 70, flow.MINERAL_N: -replaced_kg}
    moved = balance(5, flows, {"manure": 5}, manure_spread_share=1, manure_burnt_share=0)
    assert moved.soil_removal_t_co2e.item() == pytest.approx(0, abs=1e-12)
    assert moved.net_t_co2e.item() == pytest.approx(0, abs=1e-12)
    by_default = balance(5, flows, {"manure": 5})
    assert by_default.soil_removal_t_co2e.item() == pytest.approx(0.05 * 5 * 44 / 12)
    assert by_default.cost_eur_yr.item() == pytest.approx(-1.2 * replaced_kg)  # organic N is not bought


def test_compost_that_would_have_rotted_gains_all_that_the_soil_keeps(balance):
    flows = {flow.AMENDMENT_C: 1, flow.COMPOST_C: 1}
    rotted = balance(8, flows, {"compost": 8}, compost_spread_share=0, compost_burnt_share=0)
    assert rotted.soil_removal_t_co2e.item() == pytest.approx(8 * 44 / 12)
    assert balance(8, flows, {"compost": 8}).net_t_co2e.item() > 0


def test_straw_counts_the_same_whether_it_is_kept_or_brought_in(balance):
    kept = balance(3, {flow.STRAW_REMOVED: -2, flow.STRAW_RETAINED: 2}, {"straw": 3})
    brought = balance(3, {flow.AMENDMENT_C: 0.88, flow.IMPORTED_STRAW_C: 0.88}, {"straw": 3})
    assert brought.net_t_co2e.item() == pytest.approx(kept.net_t_co2e.item())
    assert kept.net_t_co2e.item() < 0.4 * 3 * 44 / 12


def test_a_stated_leakage_takes_the_place_of_straws_other_fates(balance):
    found = amounts(balance(3, {flow.STRAW_REMOVED: -2}, {"straw": 3}, straw_leakage_t_co2e_t_dm=0.25))
    assert found["straw_leakage"] == pytest.approx(10)
    assert found["stored_elsewhere"] == found["other_fields"] == 0


def test_extra_production_earns_credit_only_on_request(balance):
    more = {flow.GRAIN: 0.5, flow.STRAW_REMOVED: 1}
    assert balance(0, more, {"straw": -1}).net_t_co2e.item() == 0
    credited = amounts(balance(0, more, {"straw": -1}, credit_extra_production=True))
    assert credited["grain_leakage"] == pytest.approx(-9)
    assert credited["stored_elsewhere"] == pytest.approx(-0.6 * 44 / 12)


def test_beet_and_potato_are_not_priced_or_charged_as_wheat(balance):
    by_crop = {flow.GRAIN: {"WWHT": -1, "SGBT": -2, "POTA": 0.5}, flow.STRAW_RETAINED: {"SGBT": 1}}
    found = amounts(balance(by_crop=by_crop))
    assert found["grain_cost"] == pytest.approx(220 * (1 + 2 * 0.55 - 0.5 * 3.6))
    assert found["grain_leakage"] == pytest.approx(20 * 0.9 * (1 + 2 * 0.35 - 0.5))
    assert found["n2o_straw"] == pytest.approx(20 * 19.2 * 0.01264 * N2O)
    local = [{"crop": "SGBT", "grain_eur_t_dm": 100}, {"place": "AA01", "grain_eur_t_dm": 200}]
    stated = amounts(
        balance(by_crop=by_crop, prices={"local": local}, grain_leakage_t_co2e_t_dm={"SGBT": 0.1})
    )
    assert stated["grain_cost"] == pytest.approx(200 + 2 * 100 - 0.5 * 3.6 * 200)
    assert stated["grain_leakage"] == pytest.approx(20 * (0.9 + 2 * 0.1 - 0.5 * 0.9))


def test_crops_are_grouped_by_name_or_code():
    assert {
        crop_group(name) for name in ("WWHT", "CORN", "grain maize", "spring oat", "pearl millet", "")
    } == {CEREALS}
    assert crop_group("silage maize") == crop_group("CSIL") != CEREALS
    assert (
        crop_group("winter_rapeseed") == crop_group("RAPE") == crop_group("SOYB") != crop_group("faba bean")
    )


def test_an_unknown_amount_matters_only_if_it_has_a_rate(balance):
    assert np.isnan(balance(1, {flow.GRAIN: np.nan}).net_t_co2e).all()
    free = balance(1, {flow.GRAIN: np.nan}, prices={"grain_eur_t_dm": 0}, grain_leakage_t_co2e_t_dm=0)
    assert (free.net_t_co2e.item(), free.cost_eur_yr.item()) == (pytest.approx(44 / 12), 0)


def test_no_cost_per_tonne_is_negative():
    assert list(per_tonne([10, -10, 10], 2, [4, 4, -4])) == pytest.approx([5, np.nan, np.nan], nan_ok=True)


def test_items_that_the_study_turns_off_are_named():
    assert zero_items(Accounting()) == []
    assert zero_items(Accounting(manufacture_kg_co2e_kg_n=0, permanence=0)) == ["manufacture", "soc"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"straw_burnt_share": 0.5}, "add up to more than 1"),
        ({"factor_error_pct": {"n2o": 5}}, "names n2o"),
        ({"leached_share": {"DE": 0.1}}, "needs a `default`"),
        ({"epic_error_pct": 5, "simulator_error": {"nitrogen_local_pct": 1}}, "not both"),
    ],
)
def test_incoherent_accounting_is_refused(settings, message):
    with pytest.raises(ValidationError, match=message):
        Accounting(**settings)


def test_experiments_update_only_the_errors_that_the_study_does_not_state():
    stated = Accounting(simulator_error={"added_carbon_local_pct": 24})
    error = stated.with_experiments({"added_carbon": (0, 0.2, 0.3), "tillage": (0, 1, 2)}).simulator_error
    assert (error.added_carbon_shared_pct, error.added_carbon_local_pct) == (20, 24)
    assert (error.tillage_shared_t_c_ha, error.tillage_local_t_c_ha) == (1, 2)
    stated = Accounting(simulator_error={"nitrogen_shared_pct": 10})
    updated = stated.with_experiments({"nitrogen": (0.5, 1, 1), "tillage": (3, 1, 2)})
    assert (updated.shift("nitrogen"), updated.shift("tillage"), stated.shift("tillage")) == (0, 3, 0)
