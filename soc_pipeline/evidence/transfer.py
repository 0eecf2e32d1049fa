"""Carries what experiments say of the built-in ensemble over to another simulator, such as EPIC.

The simulator never ran on the experiments' soils, so the two are compared per unit of input. The ensemble
serves as the yardstick: it gets the experiments' inputs at their sites, and the simulator's own inputs on
the study's land. That also allows for differences in soil, climate, material and duration.
"""

import numpy as np
import pandas as pd

from soc_pipeline.contracts.responses import PracticeKind
from soc_pipeline.core.notes import Notes
from soc_pipeline.evidence.errors import JUDGED_YEAR, tillage_growth
from soc_pipeline.soil_models import (
    COVER_CROPS,
    CROPS,
    CarbonInput,
    FieldManagement,
    SoilWeather,
    Topsoil,
    amendment_input,
    simulate_soil_carbon,
)

# What a SimU is taken to have if the study does not say: a judgement of temperate arable land.
ORDINARY_SOIL = {"soc0_t_c_ha": 50.0, "clay_pct": 20.0}
ORDINARY_MONTH = {"tmean_c": 10.0, "prcp_mm": 60.0, "pet_mm": 55.0}
_KINDS: dict[str, PracticeKind] = {
    "mineral N": "nitrogen",
    "no tillage": "tillage",
    "reduced tillage": "tillage",
}
_KIND_WORDS = {"added_carbon": "added carbon", "nitrogen": "mineral N", "tillage": "less tillage"}


def misses_of_simulator(
    misses: pd.DataFrame, contrasts: pd.DataFrame, normals: pd.DataFrame | None, simulator: str, notes: Notes
) -> pd.DataFrame:
    """The ensemble's `location_misses`, restated for the simulator of the `simulated_contrasts`.

    If the simulator gains r times as much as the ensemble from the same inputs, a miss m becomes
    (1 + m) / r - 1. If it gains d t C/ha more from less tillage, the miss becomes m - d. `normals` has twelve
    months of weather for each `weather_cell`. A kind that cannot be compared is dropped, with a note.
    """
    totals = []
    for practice, each in contrasts.groupby("practice"):
        if len(each := each.dropna(subset=["plant_c", "plant_c_reference"])):
            gains = pd.DataFrame(
                {"simulator": each.gain_t_c_ha, "ensemble": _ensemble_gain(practice, each, normals)}
            )
            gains["growth"] = tillage_growth(each.years.to_numpy())
            totals.append(
                {"kind": _KINDS.get(practice, "added_carbon"), **gains.mul(each.weight_ha, axis=0).sum()}
            )
    total = pd.DataFrame(totals, columns=["kind", "simulator", "ensemble", "growth"]).groupby("kind").sum()

    restated = [misses[:0]]
    for kind, each in misses.groupby("kind"):
        gain, yardstick, growth = total.reindex([kind]).iloc[0]
        if kind == "tillage" and growth > 0:
            restated.append(each.assign(miss=each.miss - (gain - yardstick) / growth))
        elif gain > 0 and yardstick > 0:
            ratio = gain / yardstick
            restated.append(each.assign(miss=(1 + each.miss) / ratio - 1, se=each.se / ratio))
        else:
            notes.add(
                "assumption",
                f"The experiments on {_KIND_WORDS[kind]} leave {simulator}'s default error as it is. "
                "A comparison needs two scenarios that differ in that alone, with their carbon inputs in "
                "residue_c_t_c_ha.",
            )
    return pd.concat(restated)


def tell_errors(errors: pd.DataFrame, simulator: str, notes: Notes) -> None:
    """Say what each row of `simulator_errors` means, as a warning if the bias exceeds the local error."""
    for row in errors.itertuples():
        bias, shift, shared, local = (
            f"{abs(size):.1f} t C/ha" if row.kind == "tillage" else f"{100 * abs(size):.0f} %"
            for size in (row.bias, row.shift, row.shared_sd, row.local_sd)
        )
        centre = f"{shift} {'above' if row.shift > 0 else 'below'}" if float(shift.split()[0]) else "on"
        notes.add(
            "warning" if abs(row.bias) > row.local_sd else "result",
            f"At {row.n_locations} location{'s' * (row.n_locations > 1)}, the measured effect of "
            f"{_KIND_WORDS[row.kind]} is {bias} {'above' if row.bias > 0 else 'below'} that of {simulator}. "
            "Central figures are not rescaled. Unless the study states its own errors, policies' intervals "
            f"are centred {centre} the simulated effect, with an error of {shared} that all regions share "
            f"and one of {local} for each region.",
            topic="simulator_error",
        )


def _ensemble_gain(practice: str, rows: pd.DataFrame, normals: pd.DataFrame | None) -> np.ndarray:
    """The ensemble's gain on each row's SimU, from the mean carbon inputs of the simulator's two runs."""
    soil = rows.reindex(columns=list(ORDINARY_SOIL)).fillna(ORDINARY_SOIL)
    months = pd.MultiIndex.from_product([rows.weather_cell.fillna(-1), range(1, 13)])
    weather = pd.DataFrame(index=months) if normals is None else normals.set_index(["weather_cell", "month"])
    weather = weather.reindex(months, columns=list(ORDINARY_MONTH)).fillna(ORDINARY_MONTH)
    crop = CROPS["winter wheat"]
    plant = COVER_CROPS["mixture"].shoots if practice == "cover crop" else crop.shoots
    adopted = np.outer([0, 1], np.ones(JUDGED_YEAR))  # (scenarios, years)
    management = FieldManagement(
        [
            CarbonInput(plant, rows[["plant_c_reference", "plant_c"]].to_numpy()[..., None]),
            amendment_input(
                "compost" if practice == "compost" else "manure",
                rows[["amendment_c_reference", "amendment_c"]].to_numpy()[..., None],
            ),
        ],
        crop.cover,
        reduced_till_share=adopted * (practice == "reduced tillage"),
        no_till_share=adopted * (practice == "no tillage"),
    )
    stocks = simulate_soil_carbon(
        Topsoil(soil.soc0_t_c_ha, soil.clay_pct),
        SoilWeather(*(weather[name].to_numpy().reshape(-1, 1, 12) for name in ORDINARY_MONTH)),
        management,
    )
    return (stocks[:, 1] - stocks[:, 0])[np.arange(len(rows)), rows.years.to_numpy() - 1]
