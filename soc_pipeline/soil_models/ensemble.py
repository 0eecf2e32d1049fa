"""Runs one of the models, or their ensemble."""

from dataclasses import replace
from typing import Literal, get_args

import numpy as np

from soc_pipeline.core.errors import InputError
from soc_pipeline.soil_models.blocks import UnitBlock, UnitBlocks
from soc_pipeline.soil_models.drivers import FieldManagement, SoilWeather, Topsoil

SoilModelName = Literal["ensemble", "rothc", "amg", "ipcc"]


def simulate_soil_carbon(
    soil: Topsoil, weather: SoilWeather, management: FieldManagement, model: SoilModelName = "ensemble"
) -> np.ndarray:
    """The stock of soil organic carbon at the end of each year, in t C/ha, as (units, scenarios, years).

    The numbers of units, scenarios and years follow from the shapes of the drivers, by numpy's rules of
    broadcasting. All scenarios of a unit start from the same pools.

    >>> from soc_pipeline.soil_models import crop_inputs
    >>> straw_removed_share = np.array([[1.0], [0.0]]) * np.ones(20)  # two scenarios, twenty years
    >>> stocks = simulate_soil_carbon(
    ...     Topsoil(soc_t_c_ha=50, clay_pct=20),
    ...     SoilWeather(tmean_c=np.full(12, 10), prcp_mm=np.full(12, 60), pet_mm=np.full(12, 50)),
    ...     FieldManagement(crop_inputs("winter wheat", 6.0, straw_removed_share)),
    ... )
    >>> stocks.shape
    (1, 2, 20)
    """
    if model not in (names := get_args(SoilModelName)):
        raise InputError(f"There is no soil model '{model}'. Choose one of {', '.join(names)}.")
    blocks = UnitBlocks(soil, weather, management)
    stocks = np.empty(blocks.shape)
    for rows, block in blocks:
        stocks[rows] = _run(model, block).T
    return stocks


def _run(model: SoilModelName, block: UnitBlock) -> np.ndarray:
    from soc_pipeline.soil_models import (
        amg,
        ipcc,
        rothc,
    )  # they load numba, which reading CROPS does not need

    return {"ensemble": _ensemble, "rothc": rothc.run, "amg": amg.run, "ipcc": ipcc.run}[model](block)


def _ensemble(block: UnitBlock) -> np.ndarray:
    """The mean of the three models, except that processed amendments get the mean of RothC and AMG.

    The IPCC's model treats manure almost as straw, and finds a third of its measured effect. So it gets
    none, and the other two, which are linear in their inputs, get one and a half times as much. Tillage
    acts in the IPCC's model alone, which overstates it; the ensemble keeps a third of that effect.
    """
    inputs = block.inputs_t_c_ha.items()
    plant = {(matter, month): t_c_ha for (matter, month), t_c_ha in inputs if not matter.processed}
    processed = {(matter, month): 3 / 2 * t_c_ha for (matter, month), t_c_ha in inputs if matter.processed}
    amended = replace(block, inputs_t_c_ha=plant | processed)
    unamended = replace(block, inputs_t_c_ha=plant)
    return (_run("rothc", amended) + _run("amg", amended) + _run("ipcc", unamended)) / 3
