"""How an effect changes when a practice starts late, ends early, or meets another climate.

An effect is the sum of the parts that three *levers* cause, moved one after the other: mineral N, then
retention, then the practice. Each part is multiplied by

    1 + sum over circumstances of factor(lever, circumstance) x its value in that year

The circumstances are a late start, the time since the practice ended, the warmth of recent years, and each
climate's own ramp. So a few numbers carry what timed and warm runs show to all SimUs and managements.
"""

from dataclasses import dataclass, field

import numpy as np

from soc_pipeline.metamodel.climates import WARMING_DRIVERS
from soc_pipeline.metamodel.gaps import absent
from soc_pipeline.metamodel.terms import Management, ManagementTerms, pools

NITROGEN, RETENTION, FIRST_PRACTICE = 0, 1, 2  # the positions of the levers; each practice is one
LATE, ENDED, WARMTH, FIRST_RAMP = 0, 1, 2, 3  # the positions of the circumstances

# The error of a part where no run shows the circumstance, as a share of that part: at the age of SIZE_AGE for
# a late start, in the practice's last year for an early end, and in the same year for warmth. The levers are
# N, retention, a practice that adds carbon, and tillage. On EPIC's runs in benchmarks/bench_futures.py,
# they make bands 4 to 5 RMSEs wide after 20 years, where 3.3 would just do: other soils will err otherwise.
# Those for ending N or added carbon, and for N in warmth, are judgements.
UNTESTED_SD = {
    LATE: (0.25, 0.025, 0.30, 0.13),
    ENDED: (0.15, 0.06, 0.20, 0.22),
    WARMTH: (0.12, 0.04, 0.20, 0.06),  # for each degree
}
# A late start meets other weather and another phase of the rotation, so its error is there within a few
# years, and does not grow with the effect.
SIZE_AGE, LATE_ERROR_YR = 20, 1.5
# Tillage changes decay and not inputs, so the soil forgets the state in which it began. In those same runs,
# its error fell from 0.95 t C/ha after 5 years to 0.26 after 40.
TILLAGE_FADE_YR = 25
# These are judgements.
DELAY_YR = 10  # the doubt about a late start reaches 1 - 1/e of its size at this delay
ENDED_YR = 15  # so do the factor and the variance of an ended practice, so many years after its end
RECENT_YR = 20  # the turnover time that says how recent the warmth is


@dataclass(frozen=True)
class Timing:
    """Where each asked year stands in a practice's life. Both are (years,), and 0 before that event."""

    since_start: np.ndarray  # 1 in the practice's first year
    since_stop: np.ndarray  # 1 in the first year without it
    delay: int  # the years from the first simulated one to the start

    @classmethod
    def of(
        cls, years: np.ndarray, first_year: int, start_year: int | None, stop_year: int | None
    ) -> "Timing":
        start = max(start_year or first_year, first_year)
        since_start = np.maximum(years - start + 1, 0)
        since_stop = (
            np.clip(years - stop_year + 1, 0, since_start) if stop_year else np.zeros_like(since_start)
        )
        return cls(since_start, since_stop, start - first_year)

    def error_ages_and_shares(self) -> tuple["Timing", np.ndarray]:
        """The ages whose effects size the errors of LATE and ENDED, and each variance's share by year.

        The shares are (years, 2). The variance is the share x (relative_sd x the part at that age)^2.
        """
        lasted = int((self.since_start - self.since_stop).max())
        ended = -np.expm1(-self.since_stop / ENDED_YR)
        late = np.expm1(-self.delay / DELAY_YR) * np.expm1(-self.since_start / LATE_ERROR_YR) * (1 - ended)
        return Timing(np.array([SIZE_AGE, lasted]), np.zeros(2, int), 0), np.column_stack([late**2, ended])


@dataclass(frozen=True)
class EffectFactors:
    """The arrays are (levers, circumstances). They are empty in a model that has no factors and no errors."""

    coef: np.ndarray = field(default_factory=absent)
    relative_sd: np.ndarray = field(default_factory=absent)  # for LATE, ENDED and WARMTH only
    from_runs: np.ndarray = field(default_factory=absent)  # 1 where runs have shown the factor
    delay: int = 0  # of the latest run that started late
    is_tillage: np.ndarray = field(default_factory=absent)  # (levers,): 1 or 0

    @classmethod
    def untested(cls, terms: ManagementTerms, n_climates: int) -> "EffectFactors":
        """No factors, and the errors that go with that."""
        kinds = np.r_[NITROGEN, RETENTION, FIRST_PRACTICE + terms.tillage_alone[:-1]]
        shape = (len(kinds), FIRST_RAMP + n_climates)
        relative_sd = np.array(list(UNTESTED_SD.values())).T[kinds]
        return cls(np.zeros(shape), relative_sd, np.zeros(shape), is_tillage=1 * (kinds > FIRST_PRACTICE))

    def late_fading(self, timing: Timing) -> np.ndarray:
        """(levers, years): the error of a late start, as a multiple of that at SIZE_AGE."""
        return np.exp(np.outer(self.is_tillage, SIZE_AGE - timing.since_start) / TILLAGE_FADE_YR)

    def circumstances(self, timing: Timing, drivers: np.ndarray, age: np.ndarray) -> np.ndarray:
        """(cells, years, circumstances), from a climate's drivers and the years' ages in the runs."""
        of_climate = np.delete(drivers, range(1, len(WARMING_DRIVERS)), 2).swapaxes(1, 2)
        recent = pools(of_climate, [RECENT_YR])[..., 0].swapaxes(1, 2) * -np.expm1(-1 / RECENT_YR)
        values = np.zeros((len(drivers), len(age), WARMTH + recent.shape[2]))
        values[..., LATE] = min(timing.delay / self.delay, 1) if self.delay else 0
        values[..., ENDED] = -np.expm1(-timing.since_stop / ENDED_YR)
        values[..., WARMTH:] = np.pad(recent, [(0, 0), (1, 0), (0, 0)])[:, age]
        return values


def lever_steps(
    terms: ManagementTerms,
    chosen: Management,
    usual: Management,
    usual_values: np.ndarray,
    change: np.ndarray,
) -> np.ndarray:
    """(3, SimUs, managements, terms): each lever's part of the `change` in the terms from `usual_values`.

    Organic N and an unstated rate move with the practice.
    """
    mineral_n = chosen.n_kg_ha - terms.organic_n_of(chosen) + terms.organic_n_of(usual)
    n_kg_ha = np.where(np.isnan(mineral_n + usual.n_kg_ha), usual.n_kg_ha, np.maximum(mineral_n, 0))
    unstated = np.isnan(chosen.retention_pct + usual.retention_pct)
    retention_pct = np.where(unstated, usual.retention_pct, chosen.retention_pct)
    with_n = Management(*np.broadcast_arrays(n_kg_ha, usual.retention_pct, usual.practice, chosen.scenario))
    with_straw = Management(n_kg_ha, retention_pct, with_n.practice, chosen.scenario)
    # Under one practice, any change of organic N counts as a change of N.
    same_practice = (chosen.practice == usual.practice)[..., None]
    after_n, after_straw = terms.values(with_n) - usual_values, terms.values(with_straw) - usual_values
    rest = change - after_straw
    steps = np.stack([after_n + rest * same_practice, after_straw - after_n, rest * ~same_practice])
    steps[:, chosen.scenario == usual.scenario] = 0
    return steps


def levers_of(chosen: Management, usual: Management) -> np.ndarray:
    """(3, SimUs, managements): the lever that each of the three steps moves."""
    practice = np.where(chosen.practice >= 0, chosen.practice, usual.practice)
    of_practice = np.where(practice >= 0, FIRST_PRACTICE + practice, NITROGEN)
    return np.stack(np.broadcast_arrays(NITROGEN, RETENTION, of_practice))
