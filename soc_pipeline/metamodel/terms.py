"""The factors of the `pools` model's terms: functions of time and of management. `sites` has the others."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import ArrayLike

from soc_pipeline.core.errors import InputError, StepError
from soc_pipeline.metamodel.cube import Cube
from soc_pipeline.metamodel.gaps import absent, fill, mean_known

# All constants in this file are judgements.
N_SCALE_KG_HA = 100  # f = 1 - exp(-N / 100) levels off as yields do
# The powers of f and of the retention R in each term, simplest first.
POWERS = ((1, 0), (0, 1), (1, 1), (2, 0), (2, 1), (3, 0), (0, 2), (3, 1), (1, 2))
PRACTICE_POWERS = POWERS[:4]  # those that a practice may also be multiplied by
MAX_N_KG_HA = 2000
MAX_MANAGEMENT_TERMS = 60
MIN_NEW_SHARE = 2e-3  # of a term's length that earlier terms must leave unexplained, for it to be kept
SAME_N_KG_HA = 0.5  # mean rates this close do not tell two scenarios apart
PRACTICE_DISTANCE = 0.5  # a change of practice is as large a step as 50 points of retention
TANGENT_STEP = 1e-4  # of the way past the simulated range, for a slope by finite differences
# Run means miss their nominal rate a little, since autumn N falls in the year before.
MIXTURE_SLACK, MIXTURE_SLACK_SHARE_OF_N = 1, 0.01
MIXTURE_SUM_WEIGHT = 1e4  # so heavy that least squares makes a mixture's shares sum to 1
TILLAGE_NAMES = re.compile(r"(?<!s)till|plough|plow|direct|^[nmrz]t$", re.IGNORECASE)  # not "distillery"
# Carbon that these bring is often in no column of the runs.
ADDED_CARBON_NAMES = re.compile(
    r"manure|fym|slurry|compost|digestate|sludge|biochar|cover|catch", re.IGNORECASE
)
MIN_ADDED_CARBON = 0.03  # of the baseline's input: a practice that changes it by less is a change of tillage


def pools(drivers: np.ndarray, turnover_yr: Sequence[float] | np.ndarray) -> np.ndarray:
    """Feed yearly drivers u into first-order pools: z(t) = exp(-1/T) z(t - 1) + u(t).

    The shape goes from (..., years) to (..., years, pools), with one pool for each turnover time T.
    """
    n_years = drivers.shape[-1]
    filled = drivers.reshape(-1, n_years) @ _left_in_pools(n_years, tuple(turnover_yr))
    return filled.reshape(*drivers.shape, len(turnover_yr))


@lru_cache(maxsize=32)
def _left_in_pools(n_years: int, turnover_yr: tuple[float, ...]) -> np.ndarray:
    """(years, years x pools): what is left in each later year of a driver of 1 in one year."""
    age = np.arange(n_years) - np.arange(n_years)[:, None]
    left = np.exp(-np.abs(age)[..., None] / np.array(turnover_yr)) * (age >= 0)[..., None]
    return left.reshape(n_years, -1)


def filled_pools(age: np.ndarray, turnover_yr: Sequence[float] | np.ndarray) -> np.ndarray:
    """(ages, pools): `pools` after so many years of a driver of 1, which is (1 - a^age) / (1 - a)."""
    rate = 1 / np.asarray(turnover_yr)
    return np.expm1(-np.maximum(age, 0)[:, None] * rate) / np.expm1(-rate)


def with_step(curves: np.ndarray) -> np.ndarray:
    """Functions of time (years, curves), after one that is 1 from the first year on."""
    return np.column_stack([np.ones(len(curves)), curves])


def _saturation(n_kg_ha: np.ndarray) -> np.ndarray:
    return 1 - np.exp(-n_kg_ha / N_SCALE_KG_HA)


@dataclass(frozen=True)
class Management:
    """Some ways to manage each SimU. Every field is (SimUs, managements)."""

    n_kg_ha: np.ndarray
    retention_pct: np.ndarray
    practice: np.ndarray  # index into `ManagementTerms.practices`; -1 if conventional
    scenario: np.ndarray  # index of the scenario; -1 if it is none of them

    def take(self, index: np.ndarray) -> "Management":
        """Each SimU's own columns: `index` is (SimUs,) or (SimUs, managements)."""
        index = np.asarray(index).reshape(len(self.scenario), -1)
        return Management(*(np.take_along_axis(values, index, 1) for values in vars(self).values()))


@dataclass(frozen=True)
class ManagementTerms:
    """Polynomials in N and retention, and terms for practices, as far as the scenarios identify them.

    A term is f^i R^j, or that times 1 for one practice, minus its mean over the scenarios. Here
    f = 1 - exp(-N / 100), and R is the share of the residue that is retained.
    """

    practices: tuple[str, ...]
    practice: np.ndarray  # (scenarios,): of each scenario, as in `Management`
    n_kg_ha: np.ndarray  # (scenarios,): the mean over the runs
    retention_pct: np.ndarray  # (scenarios,)
    n_range_kg_ha: np.ndarray  # the least and the most over all runs
    powers: np.ndarray  # (terms, 3): the practice or -1, the power of f, and that of retention
    centre: np.ndarray  # (terms,)
    organic_n_kg_ha: np.ndarray = field(default_factory=absent)  # (scenarios,), if it is known
    adds_no_carbon: tuple[str, ...] = ()  # the practices whose runs have the baseline's carbon input

    @classmethod
    def of(cls, cube: Cube) -> "ManagementTerms":
        mean_n, retention_pct = cube.scenario_n_kg_ha, cube.retention_pct
        labels = _distinguishing_labels(cube)
        named = tuple(sorted(set(labels) - {""}))
        if len(named) > MAX_MANAGEMENT_TERMS - len(POWERS):
            raise StepError(
                f"its scenarios need {len(named)} terms of their own, and the limit is "
                f"{MAX_MANAGEMENT_TERMS - len(POWERS)}. Select fewer practices."
            )
        practice = np.array([named.index(label) if label else -1 for label in labels])
        candidates = np.array(
            [(p, 0, 0) for p in range(len(named))]
            + [(-1, *power) for power in POWERS]
            + [(p, *power) for power in PRACTICE_POWERS for p in range(len(named))]
        )
        # An interpolated baseline may bend the response to N, but any other term needs real runs.
        of_runs = _products(candidates, mean_n, retention_pct, practice)[~cube.interpolated]
        is_allowed = (candidates[:, 0] < 0) & (candidates[:, 2] == 0)
        is_allowed[_identified(of_runs - of_runs.mean(0))] = True
        candidates = candidates[is_allowed]
        values = _products(candidates, mean_n, retention_pct, practice)
        centre = values.mean(0)
        kept = _identified(values - centre)[:MAX_MANAGEMENT_TERMS]
        n_range = _extremes(np.append(cube.n_kg_ha, mean_n))
        return cls(
            named,
            practice,
            mean_n,
            retention_pct,
            n_range,
            candidates[kept],
            centre[kept],
            cube.organic_n_kg_ha,
            _adding_no_carbon(cube, labels),
        )

    @property
    def names(self) -> list[str]:
        def name(practice: int, of_f: int, of_retention: int) -> str:
            factors = [f"practice[{self.practices[practice]}]"] if practice >= 0 else []
            for factor, power in (("f", of_f), ("R", of_retention)):
                factors += [factor if power == 1 else f"{factor}^{power}"] * (power > 0)
            return " ".join(factors)

        return [name(*row) for row in self.powers.tolist()]

    @property
    def tillage(self) -> np.ndarray:
        """(practices + 1,): whether each is a change of tillage. The last stands for no practice."""
        tills = [name in self.adds_no_carbon or bool(TILLAGE_NAMES.search(name)) for name in self.practices]
        return np.array([*tills, False])

    @property
    def tillage_alone(self) -> np.ndarray:
        """The same without those that also add carbon, whose whole gain counts as added carbon's."""
        return self.tillage & ~np.array(
            [*(bool(ADDED_CARBON_NAMES.search(name)) for name in self.practices), False]
        )

    def of_scenarios(self, n_kg_ha: np.ndarray) -> Management:
        """The scenarios, with each SimU's own rates of N, which are (SimUs, scenarios)."""
        return Management(
            *np.broadcast_arrays(n_kg_ha, self.retention_pct, self.practice, np.arange(len(self.practice)))
        )

    def custom(
        self, n_kg_ha: ArrayLike | None, retention_pct: ArrayLike | None, practice: ArrayLike | None
    ) -> Management:
        """Managements that need not be scenarios. The fields keep the shapes that they are given in."""
        n, retention = np.asarray(n_kg_ha, float), np.asarray(retention_pct, float)
        if not (np.all((n >= 0) & (n <= MAX_N_KG_HA)) and np.all((retention >= 0) & (retention <= 100))):
            raise InputError(
                f"Give both an N rate, from 0 to {MAX_N_KG_HA} kg/ha, and a retention, from 0 to 100 %."
            )
        names = np.asarray(practice, object)
        if unknown := set(names.flat) - {None, "", *self.practices}:
            raise InputError(f"The region has no practice {sorted(unknown)}, only {list(self.practices)}.")
        index = np.array([self.practices.index(name) if name else -1 for name in names.flat], int)
        return Management(n, retention, index.reshape(names.shape), np.array(-1))

    def organic_n_of(self, management: Management) -> np.ndarray:
        """(SimUs, managements): the organic N of the scenario, or of the first with that practice."""
        by_practice = np.zeros(len(self.practices) + 1)
        if len(self.organic_n_kg_ha):
            by_practice[self.practice[::-1]] = self.organic_n_kg_ha[::-1]
            own = self.organic_n_kg_ha[management.scenario]
            return np.where(management.scenario >= 0, own, by_practice[management.practice])
        return by_practice[management.practice]

    def values(self, management: Management) -> np.ndarray:
        """(SimUs, managements, terms).

        Past the simulated range a polynomial may turn, so it continues along its tangent.
        """
        given = (management.n_kg_ha, management.retention_pct)
        held = given[0].clip(*self.n_range_kg_ha), given[1].clip(*self._retention_range_pct)
        values = _products(self.powers, held[0], held[1], management.practice)
        if any((np.abs(x - inside) > 0).any() for x, inside in zip(given, held, strict=True)):
            step = TANGENT_STEP
            f = (1 - step) * _saturation(held[0]) + step * _saturation(given[0])
            near = -N_SCALE_KG_HA * np.log1p(-f), held[1] + step * (given[1] - held[1])
            values += (_products(self.powers, *near, management.practice) - values) / step
        return values - self.centre

    @cached_property
    def _retention_range_pct(self) -> np.ndarray:
        return _extremes(self.retention_pct)

    def distance(self, one: Management, other: Management) -> np.ndarray:
        """How unlike two managements are, squared: the sum of the squared steps in f, R and practice."""
        of_n = fill(_saturation(one.n_kg_ha) - _saturation(other.n_kg_ha), 0)
        of_retention = fill(one.retention_pct - other.retention_pct, 0) / 100
        return of_n**2 + of_retention**2 + PRACTICE_DISTANCE**2 * (one.practice != other.practice)

    def outside(self, management: Management) -> np.ndarray:
        """Whether a management is no mixture of the scenarios that were run with the same practice."""
        outside = np.zeros(management.scenario.shape, bool)
        custom = management.scenario < 0
        if custom.any():
            from scipy.optimize import nnls

            asked = np.stack([management.practice, management.n_kg_ha, management.retention_pct], -1)[custom]
            distinct, index = np.unique(asked, axis=0, return_inverse=True)
            gaps = []
            for practice, n_kg_ha, retention_pct in distinct:
                corners = np.stack(
                    [self.n_kg_ha, self.retention_pct, np.full(len(self.practice), MIXTURE_SUM_WEIGHT)]
                )
                corners = corners[:, (self.practice == practice) & ~np.isnan(corners).any(0)]
                gaps.append(
                    nnls(corners, [n_kg_ha, retention_pct, MIXTURE_SUM_WEIGHT])[1] if corners.size else np.inf
                )
            outside[custom] = (np.array(gaps) > MIXTURE_SLACK + MIXTURE_SLACK_SHARE_OF_N * distinct[:, 1])[
                index
            ]
        return outside


def _extremes(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num([np.fmin.reduce(values), np.fmax.reduce(values)])


def _products(
    powers: np.ndarray, n_kg_ha: np.ndarray, retention_pct: np.ndarray, practice: np.ndarray
) -> np.ndarray:
    # An unknown rate counts as 0: its scenario has a term of its own.
    f, kept = fill(_saturation(n_kg_ha), 0), fill(retention_pct / 100, 0)
    of_f, of_kept = (1, f, f * f, f * f * f), (1, kept, kept * kept)
    values = np.empty((*f.shape, len(powers)))
    for column, (own, i, j) in enumerate(powers.tolist()):
        term = of_f[i] * of_kept[j]
        values[..., column] = term if own < 0 else term * (practice == own)
    return values


def _distinguishing_labels(cube: Cube) -> list[str]:
    """Each scenario's practice; or its own name, where N, retention and practice do not tell it apart."""
    practices, n_kg_ha, retention_pct = cube.practices, cube.scenario_n_kg_ha, cube.retention_pct
    labels, named = list(practices), np.array(practices, str)
    alike = (named == named[:, None]) & ~(np.abs(n_kg_ha - n_kg_ha[:, None]) > SAME_N_KG_HA)
    alike &= np.isclose(retention_pct, retention_pct[:, None], equal_nan=True)
    alike &= ~(cube.interpolated | cube.interpolated[:, None])
    for i, name in enumerate(cube.scenarios):
        if np.isnan(n_kg_ha[i]) or alike[i, :i].any():
            labels[i] = name
        elif np.isnan(retention_pct[i]):
            labels[i] = f"{practices[i]} at usual retention".strip()
    return labels


def _adding_no_carbon(cube: Cube, labels: Sequence[str]) -> tuple[str, ...]:
    """The practices that change carbon inputs by less than MIN_ADDED_CARBON, at equal N and retention.

    Runs need not report an amendment's carbon, so organic N or the practice's name also rules one out.
    """
    inputs, named = cube.carbon_input_t_c_ha, np.array(labels) != ""
    if not named.any():
        return ()
    peers = ~named & np.isclose(cube.retention_pct, cube.retention_pct[:, None], equal_nan=True)
    peers &= np.isclose(cube.scenario_n_kg_ha, cube.scenario_n_kg_ha[:, None], rtol=MIN_ADDED_CARBON)
    usual = mean_known(np.where(peers, inputs[:, None], np.nan), 2)
    same = np.abs(mean_known(inputs - usual, 0)) < MIN_ADDED_CARBON * mean_known(usual, 0)
    organic_n = cube.organic_n_kg_ha
    same &= ~(peers & ~np.isclose(organic_n, organic_n[:, None], atol=SAME_N_KG_HA)).any(1)
    found = set(np.array(labels)[named & same].tolist())
    return tuple(sorted(name for name in found if not ADDED_CARBON_NAMES.search(name)))


def _identified(columns: np.ndarray) -> list[int]:
    """The columns that clearly differ from every combination of those before them."""
    left, kept = columns.copy(), []
    for i, size in enumerate(np.linalg.norm(columns, axis=0)):
        if (norm := np.linalg.norm(left[:, i])) > MIN_NEW_SHARE * size + 1e-9:
            unit = left[:, i] / norm
            left -= np.outer(unit, unit @ left)
            kept.append(i)
    return kept
