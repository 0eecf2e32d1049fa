"""Each model against the output of its authors' program, or of a transcription of their tables."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from soc_pipeline.soil_models import (
    CROPS,
    CarbonInput,
    FieldManagement,
    OrganicMatter,
    SoilWeather,
    Topsoil,
    amendment_input,
    cover_crop_inputs,
    crop_inputs,
    ipcc,
    rothc,
    simulate_soil_carbon,
)
from soc_pipeline.soil_models.blocks import UnitBlocks

SPIN_UP_YEARS = 1656  # after which Rothamsted's program finds that a year changes the total by under 1e-6


def rothamsteds_case(reference, years, pools):
    """Stocks over some years of the case, of which year 0 is the average year of its spin-up."""
    rows = pd.read_csv(reference / "soil_models/rothc/RothC_input.dat", sep=r"\s+", skiprows=6)
    case = {name: column.to_numpy(float).reshape(-1, 12)[years] for name, column in rows.items()}
    plant = CROPS["winter wheat"].shoots
    inputs = [CarbonInput(plant, case["C_inp"][:, month], month + 1) for month in range(12)]
    block = UnitBlocks(
        Topsoil(0, clay_pct=13, depth_cm=25),
        SoilWeather(case["Tmp"], case["Rain"], 0.75 * case["Evap"]),
        FieldManagement(inputs, cover=case["PC"]),
    ).block(slice(None))
    return rothc.run(block, start_t_c_ha=np.array(pools, dtype=float)[:, None])[:, 0, 0]


def test_rothc_gives_rothamsteds_stocks(reference):
    expected = pd.read_csv(reference / "soil_models/rothc/year_results.csv")
    stocks = rothamsteds_case(reference, slice(1, None), expected.loc[0, "DPM_t_C_ha":"IOM_t_C_ha"])
    assert_allclose(stocks, expected.SOC_t_C_ha[1:], rtol=0, atol=1e-12)
    assert stocks[-1].round(5) == 38.19152


def test_rothc_reaches_rothamsteds_equilibrium_from_empty_pools(reference):
    stocks = rothamsteds_case(reference, [0] * SPIN_UP_YEARS, [0, 0, 0, 0, 3.0041])
    assert stocks[-1] == pytest.approx(37.211050264543026, abs=2e-12)  # rounding adds up over 19,872 months
    assert np.diff(stocks)[-1] <= 1e-6 < np.diff(stocks)[-2]


@pytest.mark.parametrize(("treatment", "last_t_c_ha"), [("FYM", 59.0535), ("CON", 46.5781)])
def test_amg_gives_inraes_inputs_and_stocks_from_yields(reference, treatment, last_t_c_ha):
    def read(name):
        table = pd.read_csv(reference / f"soil_models/amg/{name}.csv", sep=";", encoding="latin-1")
        return table[table.Treatment == treatment]

    soil, expected = read("inputs_SOIL").iloc[0], read("outputs_SOC_STOCKS")
    # The program pairs a year's inputs with the next year's weather, which it rounds.
    managed, weather = read("inputs_MANAGEMENT").iloc[:-1], expected.iloc[1:]
    tmean_c = np.array([round(value, 1) for value in weather.T_mean])
    balance_mm = (weather.Rainfall - weather.PET).round().to_numpy()
    inputs = [
        amendment_input("manure", managed.EOM_dose_1.fillna(0) * 0.083)  # t C in a t of cattle manure
    ]
    for crop_type, crop in set(zip(managed.Crop_type, managed.Crop_name, strict=True)):
        dry_yield = managed.Yield * (1 - managed.Hum / 100) * (managed.Crop_name == crop)
        if crop_type == "CC":
            inputs += cover_crop_inputs(crop.lower(), dry_yield, soil.Considered_depth)
        else:
            inputs += crop_inputs(
                crop.lower(), dry_yield, managed.Residues != "Returned", soil.Considered_depth
            )
    assert_allclose(sum(each.t_c_ha for each in inputs), read("outputs_C_SUPPLY").CTOT[:-1], atol=1e-12)
    by_year = managed.Year.to_numpy()[:, None] == managed.Year.unique()
    inputs = [replace(each, t_c_ha=np.asarray(each.t_c_ha) @ by_year) for each in inputs]

    month = np.ones(12)
    stocks = simulate_soil_carbon(
        Topsoil(
            soil.Initial_SOC_stock, soil.Clay / 10, ph=soil.pH, caco3_g_kg=soil.CaCO3, c_to_n=soil.CN_ratio
        ),
        SoilWeather(tmean_c[:, None] * month, 100 + balance_mm[:, None] / 12 * month, 100 * month),
        FieldManagement(inputs),
        model="amg",
    )[0, 0]
    assert_allclose(stocks, expected.QC[1:], rtol=0, atol=1.25e-4)  # the program rounds to four decimals
    assert stocks[-1] == pytest.approx(last_t_c_ha, abs=1.25e-4)


def test_ipcc_gives_the_stocks_of_its_tables_through_three_tillages(reference):
    folder = reference / "soil_models/ipcc"
    managed, weather = pd.read_csv(folder / "input_management.csv"), pd.read_csv(folder / "input_weather.csv")
    expected = pd.read_csv(folder / "output_table_parameters.csv")
    inputs = [
        CarbonInput(
            OrganicMatter(0, row.lignin_fraction, row.n_fraction),
            row.c_input_t_ha * (managed.year == row.year),
        )
        for row in managed.itertuples()
    ]
    block = UnitBlocks(
        Topsoil(0, clay_pct=20, sand_pct=40),
        SoilWeather(*(weather[name].to_numpy().reshape(-1, 12) for name in ("tmean_c", "prcp_mm", "pet_mm"))),
        FieldManagement(inputs, 1, managed.tillage == "reduced", managed.tillage == "none"),
    ).block(slice(None))
    # The case starts at the first year's steady state, which is under full tillage.
    carbon = managed.c_input_t_ha.to_numpy()[:1]
    lignin, nitrogen = carbon * managed.lignin_fraction[0], carbon * managed.n_fraction[0]
    inflows = np.array(ipcc._inflows(carbon, lignin, nitrogen, ipcc.STRUCTURAL_TO_ACTIVE[0], 0.4))
    rates = np.array(ipcc._decay_rates(ipcc.TILLAGE_FACTOR[0], 0.4))[:, None]
    start = inflows / rates / ipcc._climate_factor(block)[0]
    stocks = ipcc.run(block, start)[:, 0, 0]
    assert managed.tillage.nunique() == 3
    # The file's rounding to thirteen decimals makes up 5e-14 of this.
    assert_allclose(stocks, expected.soc_t_c_ha, rtol=0, atol=7e-14)
    assert stocks[[0, -1]].round(5).tolist() == [29.19478, 39.33824]
