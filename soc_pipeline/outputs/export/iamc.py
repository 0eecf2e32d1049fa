"""The IAMC time-series format, and the coefficients as plain CSV beside it."""

from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from soc_pipeline.core.text import inert
from soc_pipeline.outputs.export.csv_text import seven_digits, write_rows
from soc_pipeline.outputs.export.sheets import BATCH_ROWS, Contents, Sheet

_CARBON = "Soil Organic Carbon"
VARIABLES = {
    "area_ha": "Land|Cropland",
    "baseline_share": "Land|Baseline Share",
    "extrapolated_share": "Land|Extrapolated Share",
    "soc_t_c_ha": f"{_CARBON}|Stock|{{climate}}",
    "soc_change_t_c_ha_yr": f"{_CARBON}|Yearly Change|{{climate}}",
    "n_kg_ha_yr": "Fertiliser|Nitrogen",
    "grain_t_dm_ha_yr": "Yield|Grain Dry Matter",
    "straw_t_dm_ha_yr": "Yield|Straw Dry Matter Removed",
    "cost_eur_ha_yr": "Cost over Baseline",
    "soc_gain_t_c_ha_yr": f"{_CARBON}|Yearly Gain over Baseline",
    "soc_gain_t_c_ha": f"{_CARBON}|Gain over Baseline|Mean",
}
# The unit registry of pyam, the IAMC's own reader, knows neither a share nor dry matter.
_UNITS = {"share": "dimensionless", "t DM/ha/yr": "t/ha/yr"}


def write_iamc(contents: Contents, folder: Path) -> None:
    def flagged(rows: pa.Table) -> pa.Table:
        return inert(rows).append_column("synthetic", pa.repeat(contents.synthetic, len(rows)))

    for sheet in contents.model:
        with (folder / f"soc_{sheet.name}.csv").open("wb") as file:
            write_rows(sheet.pieces(), flagged, file, header=True)
    with (folder / "soc_iamc.csv").open("wb") as file:
        write_rows(_series(contents), inert, file, header=True)


def _series(contents: Contents) -> Iterator[pa.Table]:
    """The format has no place for notes or further keys, so Model, Scenario and Variable carry them."""
    sheet, timeline = contents.zones, contents.timeline
    model = f"soc-pipeline {version('soc-pipeline')}" + " (SYNTHETIC DATA)" * contents.synthetic
    patterns = [VARIABLES.get(column.name) or _quantile(column.name) for column in sheet.values]
    variables = pa.array([each.format(climate=name) for name in contents.climates for each in patterns])
    units = pa.array([_UNITS.get(column.unit, column.unit) for column in sheet.values])
    adopted = pa.array([f"adopted {year}" for year in timeline.adoption_years])
    adoptions, ends = np.transpose(timeline.pairs)
    where = np.searchsorted(timeline.adoption_years, adoptions), np.searchsorted(timeline.ends, ends)
    scenario_keys = [key for key in sheet.keys if key not in ("unit", "adoption_year", "year")]
    for rows in _whole_options(sheet, len(ends)):
        values = np.column_stack([rows[column.name].to_numpy() for column in sheet.values])
        shape = (len(rows) // len(ends), len(adopted), len(patterns))
        by_year = np.full((*shape[:2], len(timeline.ends), shape[2]), np.nan)  # empty before adoption
        by_year[:, *where] = values.reshape(shape[0], len(ends), -1)
        option, adoption, item = np.indices(shape).reshape(3, -1)
        keys = rows.select(["unit", *scenario_keys]).take(option * len(ends))
        climate = 0
        if "climate" in scenario_keys:
            climate = pc.index_in(keys["climate"], pa.array(contents.climates)).to_numpy()
        columns = {
            "Model": pa.repeat(model, len(item)),
            "Scenario": pc.binary_join_element_wise(*keys.columns[1:], adopted.take(adoption), "|"),
            "Region": keys["unit"],
            "Variable": variables.take(climate * len(patterns) + item),
            "Unit": units.take(item),
        }
        years = {
            str(year): seven_digits(pa.array(by_year[:, :, i].ravel()))
            for i, year in enumerate(timeline.ends)
        }
        yield pa.table(columns | years)


def _whole_options(sheet: Sheet, n_pairs: int) -> Iterator[pa.Table]:
    """Pieces that never part the rows of one unit and practice."""
    waiting: list[pa.RecordBatch] = []
    most_rows = max(BATCH_ROWS // len(sheet.values), n_pairs)
    for batch in (batch for piece in sheet.pieces() for batch in piece.to_batches(most_rows)):
        rows = pa.Table.from_batches([*waiting, batch])
        whole = len(rows) - len(rows) % n_pairs
        waiting = rows[whole:].to_batches()
        if whole:
            yield rows[:whole]


def _quantile(column: str) -> str:
    statistic = column.removeprefix("soc_gain_").removesuffix("_t_c_ha").replace("_", ".")
    return f"{_CARBON}|Gain over Baseline|{statistic}"
