"""What a plan comes to: its outcomes, the check against the simulator's runs, and its sensitivity."""

from dataclasses import replace

import numpy as np
import pandas as pd

from soc_pipeline.account.balance import Balance, per_tonne
from soc_pipeline.account.items import GRAIN_LEAKAGE, SPREAD, STRAW_LEAKAGE
from soc_pipeline.account.terms import Amount, Factor
from soc_pipeline.allocation.problem import flat_cells, pick
from soc_pipeline.contracts import responses as flow
from soc_pipeline.policy import option_tables as tables
from soc_pipeline.policy.menu import with_uptake
from soc_pipeline.policy.question import Question
from soc_pipeline.policy.region_options import GAIN

# For each flow, the column of its total change, and that of the change as a share of the baseline's amount.
FLOW_CHANGES = {
    flow.MINERAL_N: ("n_change_kg_yr", "n_change_pct"),
    flow.GRAIN: ("grain_change_t_dm_yr", "grain_change_pct"),
    flow.STRAW_REMOVED: ("straw_change_t_dm_yr", "straw_change_pct"),
}
# The values that `policy_sensitivity` tries for keys of `[accounting]`, beside the study's own.
SENSITIVITY: dict[str, tuple[float, ...]] = {
    "additionality": (0.5, 0.75, 0.9, 1),
    "permanence": (0.25, 0.5, 0.75, 1),
    GRAIN_LEAKAGE.name: (0, 0.5, 1, 2),
    STRAW_LEAKAGE.name: (0, 0.25, 0.5, 1),
    SPREAD["straw"].name: (0, 0.3, 0.9),
}
START_DELAYS = (0, 1, 2, 5, 10)
NEGLIGIBLE = 1e-9  # a modelled harvest that does not change can still differ by this share


def outcomes(question: Question, choice: np.ndarray) -> dict[str, np.ndarray]:
    """Totals for each region, which may be summed."""
    menu, choices = question.menu, question.programme.choices
    changed = np.flatnonzero(choice)  # all these are zero under the baseline
    land, area_ha, cells = (
        menu.land.subset(changed),
        menu.area_ha[changed],
        flat_cells(menu.available, choice)[changed],
    )
    per_ha = {"soc_gain_t_c": menu.per_ha(GAIN), "net_t_co2e": question.offer.net_t_co2e}
    per_ha |= {column: menu.per_ha(tables.CHANGE_PREFIX + name) for name, (column, _) in FLOW_CHANGES.items()}
    sums = {name: land.by_region(area_ha * values.take(cells)) for name, values in per_ha.items()}
    setup = question.programme.setup_paid(choice)
    return sums | {
        "treated_area_ha": land.by_region(choices.treated_area_ha.take(cells)),
        "cost_eur_yr": land.by_region(choices.cost_eur_yr.take(cells)) + setup,
        "outlay_eur_yr": land.by_region(choices.outlay_eur_yr.take(cells)) + setup,
        "setup_eur_yr": setup,
    }


def rescoring(question: Question, choice: np.ndarray) -> dict[str, np.ndarray]:
    """By region, the plan at full adoption beside the simulator's own runs. All may be summed."""
    menu, treated = question.offer.full_adoption, pick(question.programme.choices.treated, choice)
    simulated = menu.total("epic_soc_gain_t_c_ha", choice)
    changed_ha = pick(question.programme.choices.treated_area_ha, choice)
    was_run = treated & ~np.isnan(simulated)
    by_unit = {
        "area_ha": menu.area_ha,
        "treated_units": treated,
        "epic_area_ha": was_run * changed_ha,
        "claimed_soc_gain_t_c": was_run * menu.total(GAIN, choice),
        "epic_soc_gain_t_c": np.where(was_run, simulated, 0),
        "extrapolated_area_ha": menu.per_ha("extrapolated", choice) * changed_ha,
    }
    return {name: menu.land.by_region(values) for name, values in by_unit.items()}


def summed(by_region: dict[str, np.ndarray]) -> dict[str, float]:
    return {name: values.sum() for name, values in by_region.items()}


def with_ratios(sums: pd.DataFrame, question: Question, by_region: bool = False) -> pd.DataFrame:
    """With shares and costs per tonne, which must be taken after summing. Rows are plans or regions."""
    menu, total = question.menu, {name: column.to_numpy() for name, column in sums.items()}

    def percent(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
        return 100 * part / np.where(whole > 0, whole, np.nan)

    cost, outlay = (
        whole_eur(question, total[name], total["setup_eur_yr"]) for name in ("cost_eur_yr", "outlay_eur_yr")
    )
    ratios = {
        "cost_eur_t_co2e": per_tonne(cost, 1, total["net_t_co2e"]),
        "outlay_eur_t_co2e": per_tonne(outlay, 1, total["net_t_co2e"]),
        "cost_eur_t_c": per_tonne(cost, 1, total["soc_gain_t_c"]),
    }
    for name, (change, share) in FLOW_CHANGES.items():
        usual = menu.land.by_region(menu.area_ha * menu.per_ha(tables.AMOUNTS[name].name)[:, 0])
        ratios[share] = percent(total[change], usual if by_region else usual.sum())
    for area, share in (("epic_area_ha", "epic_area_pct"), ("extrapolated_area_ha", "extrapolated_area_pct")):
        if area in total:
            ratios[share] = percent(total[area], total["treated_area_ha"])
    return pd.DataFrame(total | ratios, sums.index)


def whole_eur(question: Question, eur_yr: Amount, setup_eur_yr: Amount) -> Amount:
    """A yearly amount at full uptake, summed over the horizon. Its set-up costs are paid from the start."""
    return (eur_yr - setup_eur_yr) * question.menu.years + setup_eur_yr * question.policy.horizon_years


def under_each_climate(question: Question, choice: np.ndarray, own: pd.Series) -> pd.DataFrame:
    """The plan's totals under each climate. `own` holds those under the climate that it was made for."""
    full = question.offer.full_adoption
    totals = {full.period.climate: (own.soc_gain_t_c, own.net_t_co2e)}
    others = [climate for climate in full.climates if climate not in totals]
    for menu in replace(full, values={}).only(choice).under(others):
        changes = with_uptake(menu).changes()
        net = Balance(changes, question.offer.factors).net_t_co2e
        totals[menu.period.climate] = (full.area_ha @ changes.gain_t_c[:, 0], full.area_ha @ net[:, 0])
    rows = [(climate, *totals[climate]) for climate in full.climates]
    return pd.DataFrame(rows, columns=["climate", "soc_gain_t_c", "net_t_co2e"])


def net_if(balance: Balance, area_ha: np.ndarray, **accounting: object) -> float:
    """A plan's net CO2e if these keys of `[accounting]` had other values."""
    factors = replace(balance.factors, accounting=balance.factors.accounting.model_copy(update=accounting))
    return float(area_ha @ Balance(balance.changes, factors).net_t_co2e[:, 0])


def break_even(balance: Balance, area_ha: np.ndarray, leakage: Factor) -> float:
    """The leakage per tonne of cereal grain or straw at which net CO2e is zero; NaN if there is none."""
    without, at_one = (net_if(balance, area_ha, **{leakage.name: rate}) for rate in (0, 1))
    return without / (without - at_one) if without - at_one > NEGLIGIBLE * without > 0 else np.nan


def sensitivity(question: Question, balance: Balance, path: pd.DataFrame) -> pd.DataFrame:
    """The rows of `policy_sensitivity`. `path` has the plan's rows of `policy_paths`, indexed by years."""
    accounting, horizon = balance.factors.accounting, question.policy.horizon_years
    rows = []
    for assumption, values in SENSITIVITY.items():
        if assumption == SPREAD["straw"].name and balance.factors.is_stated(STRAW_LEAKAGE):
            continue
        stated = getattr(accounting, assumption)
        if assumption == SPREAD["straw"].name:
            values = tuple(share for share in values if share + accounting.straw_burnt_share <= 1)
        for value in sorted({*values, *([stated] if isinstance(stated, int | float) else [])}):
            net = net_if(balance, question.menu.area_ha, **{assumption: value})
            rows.append((assumption, value, value == stated, path.soc_gain_t_c[horizon], net, horizon))
    for delay in (each for each in START_DELAYS if each < horizon):
        years = horizon - delay
        rows.append(
            ("start_delay_years", delay, delay == 0, path.soc_gain_t_c[years], path.net_t_co2e[years], years)
        )
    names = ["assumption", "value", "is_study_value", "soc_gain_t_c", "net_t_co2e", "years"]
    table = pd.DataFrame(rows, columns=names)
    cost_eur = path.cost_eur_yr.cumsum()[table.years].to_numpy()
    return table.assign(cost_eur_t_co2e=per_tonne(cost_eur, 1, table.net_t_co2e))
