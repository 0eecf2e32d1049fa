"""Per-hectare responses to each practice: of SimUs, and of units that are made of several."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from soc_pipeline.account.costs import cost_eur_ha_yr
from soc_pipeline.account.factors import Factors
from soc_pipeline.account.gain_error import GAIN_PARTS, REGIONAL_PARTS, gain_parts, gain_quantiles
from soc_pipeline.account.settings import Accounting
from soc_pipeline.contracts import responses as contract
from soc_pipeline.contracts.responses import Conditions, Responses, statistic_name
from soc_pipeline.core.schema import FLOAT, Column
from soc_pipeline.core.sql import identifier
from soc_pipeline.outputs.export.timeline import Timeline

GAIN = "soc_gain_t_c_ha"
VALUES_AT_ONCE = 4_000_000


def _value(name: str, unit: str, description: str) -> Column:
    return Column(name, FLOAT, description, unit)


AREA = _value("area_ha", "ha", "Cropland on which the practice is modelled")
MEANS = (
    _value("baseline_share", "share", "Share of that cropland on which it is the baseline"),
    _value(
        "extrapolated_share",
        "share",
        "Share whose gain is for a soil, climate, start or length of practice that the runs did not cover",
    ),
    _value("soc_t_c_ha", "t C/ha", "Mean stock at the end of the step"),
    _value("soc_change_t_c_ha_yr", "t C/ha/yr", "Mean change of the stock in the step"),
    _value("n_kg_ha_yr", "kg N/ha/yr", "Fertiliser N applied in the step, synthetic and organic"),
    _value("grain_t_dm_ha_yr", "t DM/ha/yr", "Grain harvested in the step"),
    _value("straw_t_dm_ha_yr", "t DM/ha/yr", "Straw removed in the step"),
    _value("cost_eur_ha_yr", "EUR/ha/yr", "Cost over the baseline in the step; negative is a saving"),
    _value("soc_gain_t_c_ha_yr", "t C/ha/yr", "Mean gain over the baseline in the step"),
    _value(GAIN, "t C/ha", "Mean gain over the baseline from adoption to the end of the step"),
)


def quantile_columns(levels: Sequence[float]) -> list[Column]:
    return [
        _value(
            f"soc_gain_{statistic_name(level).replace('.', '_')}_t_c_ha",
            "t C/ha",
            f"{level:g} quantile of the gain since adoption in real soil, with the simulator's own error",
        )
        for level in levels
    ]


def value_columns(levels: Sequence[float]) -> list[Column]:
    return [AREA, *MEANS, *quantile_columns(levels)]


@dataclass(frozen=True)
class SimuBlock:
    """Some of a region's SimUs. A *case* is a climate, an adoption year and a time step."""

    responses: Responses
    cases: pd.DataFrame
    area_ha: np.ndarray  # (SimUs, practices): 0 where a practice is not open to a SimU
    # All the rest are (SimUs, practices, cases).
    means: dict[str, np.ndarray]
    parts: dict[str, np.ndarray]  # of the gain's error
    model_sd: np.ndarray  # the meta-model's error
    model_offsets: np.ndarray  # with a first axis more: its calibrated quantiles less its mean

    def rows(self, units: pd.DataFrame, levels: Sequence[float], accounting: Accounting) -> pa.Table:
        """Each SimU's own figures, under its row of keys in `units`."""
        quantiles = _quantiles(self.parts, self.model_offsets, self.model_sd, levels, accounting)
        area_ha = np.broadcast_to(self.area_ha[..., None], self.model_sd.shape)
        rows = self._table(units, {"area_ha": area_ha, **self.means, **quantiles})
        available = self.responses.available
        return rows if available.all() else rows.filter(np.repeat(available, len(self.cases)))

    def sums(self, members: pd.DataFrame, unit_keys: Sequence[str]) -> pa.Table:
        """Totals for `sum_over_regions`, given each `simu_id`'s `share` in each unit."""
        members = members[members.simu_id.isin(self.responses.simu_ids)]
        units = members.groupby(list(unit_keys))
        simu = np.searchsorted(self.responses.simu_ids, members.simu_id)
        shares = sparse.csr_array((members.share, (units.ngroup(), simu)), (units.ngroups, len(self.area_ha)))
        offsets = {f"offset_{position}": each for position, each in enumerate(self.model_offsets)}
        per_ha = {"area_ha": np.ones_like(self.model_sd), "model_sd": self.model_sd}
        per_ha |= self.means | offsets | self.parts
        area_ha = self.area_ha[..., None]
        # An unknown value on no land must not spread.
        amounts = {
            name: np.where(area_ha > 0, area_ha * values, 0).reshape(len(area_ha), -1)
            for name, values in per_ha.items()
        }
        own_sd = amounts.pop("own_sd")
        sums = {name: shares @ values for name, values in amounts.items()}
        sums["own_variance"] = shares.power(2) @ own_sd**2
        rows = self._table(units.size().index.to_frame(index=False), sums)
        return rows.append_column("region", pa.repeat(self.responses.region, len(rows)))

    def _table(self, units: pd.DataFrame, values: Mapping[str, np.ndarray]) -> pa.Table:
        keys = (units, pd.DataFrame({"practice": self.responses.scenarios}), self.cases)
        positions = np.indices([len(frame) for frame in keys]).reshape(len(keys), -1)
        columns = {
            name: pa.array(frame[name].tolist()).take(at)
            for frame, at in zip(keys, positions, strict=True)
            for name in frame
        }
        return pa.table(columns | {name: each.ravel() for name, each in values.items()})


def cases(timeline: Timeline, climates: Sequence[str]) -> pd.DataFrame:
    """The keys after the practice. The climate is one of them only if there are several."""
    rows = [(climate, *pair) for climate in climates for pair in timeline.pairs]
    frame = pd.DataFrame(rows, columns=["climate", "adoption_year", "year"])
    return frame if len(climates) > 1 else frame.drop(columns="climate")


def blocks(
    region: Responses,
    cropland_ha: np.ndarray,
    stated_eur_ha_yr: np.ndarray,
    factors: Factors,
    timeline: Timeline,
    levels: Sequence[float],
) -> Iterator[SimuBlock]:
    """A region's responses, in pieces that bound the memory."""
    keys = cases(timeline, region.climates)
    per_simu = len(region.scenarios) * len(keys) * (len(MEANS) + len(GAIN_PARTS) + 2 * len(levels))
    size = max(VALUES_AT_ONCE // per_simu, 1)
    for start in range(0, len(cropland_ha), size):
        piece = slice(start, start + size)
        responses = region.subset(piece) if size < len(cropland_ha) else region
        own_factors = replace(factors, land=factors.land.subset(piece))
        means, parts, model_sd, offsets = [], [], [], []
        for climate in region.climates:
            for year in timeline.adoption_years:
                conditions = Conditions(start_year=year, climate=climate)
                ends = [end for end in timeline.ends if end >= year]
                gain = responses.gain(ends, conditions, levels)
                steps = [(end - timeline.starts.step + 1, end) for end in ends]
                means.append(
                    _carbon(responses, gain.mean, steps, conditions)
                    | _flows(responses, steps, conditions, stated_eur_ha_yr[piece], own_factors)
                )
                parts.append(gain_parts(responses, ends, conditions, gain=gain))
                model_sd.append(gain.sd)
                offsets.append(gain.quantiles - gain.mean)
        yield SimuBlock(
            responses,
            keys,
            cropland_ha[piece, None] * responses.available,
            {column.name: np.concatenate([each[column.name] for each in means], -1) for column in MEANS},
            {name: np.concatenate([each[name] for each in parts], -1) for name in GAIN_PARTS},
            np.concatenate(model_sd, -1),
            np.concatenate(offsets, -1),
        )


def _carbon(
    responses: Responses, gain: np.ndarray, steps: Sequence[tuple[int, int]], conditions: Conditions
) -> dict[str, np.ndarray]:
    """(SimUs, practices, steps). The first step begins with adoption, when the gain is 0."""
    (first, last), ends = steps[0], [end for _, end in steps]
    stock = responses.stock([first - 1, *ends], conditions).mean
    is_baseline = np.arange(len(responses.scenarios)) == responses.baseline[:, None]
    found = {
        "baseline_share": is_baseline[..., None],
        "extrapolated_share": responses.extrapolation(ends, conditions).any,
        "soc_t_c_ha": stock[..., 1:],
        "soc_change_t_c_ha_yr": np.diff(stock) / (last - first + 1),
        "soc_gain_t_c_ha_yr": np.diff(gain, prepend=0) / (last - first + 1),
        GAIN: gain,
    }
    return {name: np.broadcast_to(values, gain.shape).astype(float) for name, values in found.items()}


def _flows(
    responses: Responses,
    steps: Sequence[tuple[int, int]],
    conditions: Conditions,
    stated_eur_ha_yr: np.ndarray,
    factors: Factors,
) -> dict[str, np.ndarray]:
    by_step = []
    for first, last in steps:
        flows = responses.flows(first, last, conditions)
        by_step.append(
            {
                "n_kg_ha_yr": flows.amounts[contract.MINERAL_N] + flows.amounts[contract.ORGANIC_N],
                "grain_t_dm_ha_yr": flows.amounts[contract.GRAIN],
                "straw_t_dm_ha_yr": flows.amounts[contract.STRAW_REMOVED],
                "cost_eur_ha_yr": cost_eur_ha_yr(flows, responses.baseline, stated_eur_ha_yr, factors),
            }
        )
    return {name: np.stack([each[name] for each in by_step], -1) for name in by_step[0]}


def _quantiles(
    parts: Mapping[str, np.ndarray],
    model_offsets: np.ndarray,
    model_sd: np.ndarray,
    levels: Sequence[float],
    accounting: Accounting,
) -> dict[str, np.ndarray]:
    """The meta-model's error keeps the shape that it has on held-out runs, and the account adds the rest."""
    if not levels:
        return {}
    scores = model_offsets / np.where(model_sd > 0, model_sd, 1)
    found = gain_quantiles(parts, levels, accounting, scores)
    return {column.name: values for column, values in zip(quantile_columns(levels), found, strict=True)}


def sum_over_regions(keys: Sequence[str]) -> str:
    """SQL for each unit's totals, from a relation `source` of the `SimuBlock.sums` of all its SimUs."""
    listed = ", ".join(map(identifier, keys))
    squares = ", ".join(f"sum({name} ^ 2) as {name}_squares" for name in REGIONAL_PARTS)
    return f"""
        select {listed}, sum(columns(* exclude ({listed}, region))), {squares}
        from (select {listed}, region, sum(columns(* exclude ({listed}, region))) from source group by all)
        group by {listed} having sum(area_ha) > 0 order by {listed}
    """


def per_hectare(
    totals: pa.RecordBatch, keys: Sequence[str], levels: Sequence[float], accounting: Accounting
) -> pa.Table:
    """Units' responses from their totals. The quantiles are those of each unit's total, not summed ones."""
    sums = {name: totals[name].to_numpy(zero_copy_only=False) for name in totals.column_names[len(keys) :]}
    sums["own_sd"] = np.sqrt(sums["own_variance"])
    offsets = np.array([sums[f"offset_{position}"] for position in range(len(levels))])
    values = {column.name: sums[column.name] for column in MEANS}
    values |= _quantiles(sums, offsets, sums["model_sd"], levels, accounting)
    area_ha = sums["area_ha"]
    return pa.table(
        {name: totals[name] for name in (*keys, "area_ha")}
        | {name: total / area_ha for name, total in values.items()}
    )
