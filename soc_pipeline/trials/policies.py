"""A trial's policies for its fields: each plan, whether the trial backs it, and its account."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtri

from soc_pipeline.account.balance import Balance, per_tonne
from soc_pipeline.account.draws import DRAWS
from soc_pipeline.account.factors import Factors, Land
from soc_pipeline.account.gain_error import lognormal
from soc_pipeline.account.settings import Accounting, Prices
from soc_pipeline.account.totals import plan_totals
from soc_pipeline.account.wording import net_benefit, rounded
from soc_pipeline.allocation import pick
from soc_pipeline.policy.wording import payment
from soc_pipeline.trials import tables
from soc_pipeline.trials.amounts import WHOLE_AMOUNTS, has_costs, stated_amounts
from soc_pipeline.trials.changes import chosen_changes, trial_changes
from soc_pipeline.trials.effects import fit_plots
from soc_pipeline.trials.population import area_column, unmeasured_site_sd
from soc_pipeline.trials.settings import BLANKET, UNCONSTRAINED, Trial, TrialPolicy
from soc_pipeline.trials.stored import TrialOutput, trial_design
from soc_pipeline.trials.targeting import FieldChoices, Targeting, field_effects
from soc_pipeline.trials.value import TAIL
from soc_pipeline.trials.verdict import with_interval


@dataclass(frozen=True, eq=False)
class AnalysedTrial:
    """What a trial's ingestion and analysis left in the lake."""

    trial: Trial
    plots: pd.DataFrame  # of `trial_plots`, with their covariates
    fields: pd.DataFrame  # of `trial_fields`, with their covariates and any `wetness`
    averages: pd.DataFrame  # of `trial_effects`
    recommendation: str


def plan_policy(
    analysed: AnalysedTrial, policy: TrialPolicy, prices: Prices, accounting: Accounting, seed: int
) -> TrialOutput:
    """The policy's rows of `tables.PLANS`. The unconstrained one brings the blanket ones and the curve."""
    planner, output = _Planner(analysed, prices, accounting, seed), TrialOutput(analysed.trial.name)
    choices = planner.choices
    objective = policy.objective or ("net_co2e" if planner.stocks else "soc")
    per_ha = planner.balance.net_t_co2e if objective == "net_co2e" else None
    plan = choices.best(policy, policy.top_share, per_ha)
    rows = [{"policy": policy.name, "objective": objective, **planner.summary(plan)}]
    if policy.name == UNCONSTRAINED:
        for position, arm in enumerate(planner.arms[1:], 1):
            rows.append({"policy": BLANKET + arm, **planner.summary(choices.blanket(position))})
        output.add(tables.TRIAL_BUDGET_CURVE, planner.budget_curve())
    else:
        output.note("result", rows[0]["headline"])
    for row in rows:
        if row["supported"] and row["net_t_co2e_ha"] < 0:
            amount = f"{rounded(-row['net_t_co2e'])} t CO2e"
            if not planner.has_areas:
                amount = f"{rounded(-row['net_t_co2e_ha'])} t CO2e per ha"
            output.note(
                "warning",
                f"Once imported carbon and emissions are counted, '{row['policy']}' is a net source of "
                f"{amount}.",
            )
    output.add(tables.TRIAL_POLICIES, pd.DataFrame(rows))
    output.add(tables.TRIAL_ASSIGNMENTS, analysed.fields[["field"]].assign(policy=policy.name, arm=plan.arm))
    return output


class _Planner:
    """What all plans for one trial's fields share."""

    def __init__(self, analysed: AnalysedTrial, prices: Prices, accounting: Accounting, seed: int) -> None:
        trial, self.analysed, self.seed = analysed.trial, analysed, seed
        self.unit = analysed.plots["unit"].iloc[0]
        self.stocks, self.has_areas = self.unit == tables.STOCK, area_column(analysed.fields) is not None
        # Without areas the plots count equally, and nothing is added up.
        fields = analysed.fields if self.has_areas else analysed.fields.assign(area_ha=1.0)
        if trial.wetness is not None:
            fields = fields.assign(
                wetness=fields.reindex(columns=["wetness"])["wetness"].fillna(trial.wetness)
            )

        # Fitting again takes less time than storing the model would, and gives the same one.
        plots = trial_design(trial, analysed.plots)[0]
        self.effects = fit_plots(plots, trial.learner, trial.spline_knots, seed)
        self.arms = plots.labels
        self.site_sd = unmeasured_site_sd(trial, plots, analysed.plots)
        extrapolate = trial.population is not None and trial.population.extrapolate
        self.model_effect = field_effects(self.effects, fields, extrapolate)
        effect = self.effects.shrunk(self.model_effect, fields["area_ha"].to_numpy())

        stated = stated_amounts(trial, self.arms, fields, self.stocks)
        self.has_costs = has_costs(stated)
        measured = accounting.model_copy(update={"epic_error_pct": None})  # no simulator is involved
        factors = Factors(measured, prices, Land.of(fields))
        self.balance = Balance(trial_changes(trial, self.arms, stated, effect), factors)
        quantities = {quantity: stated[name] for name, quantity in WHOLE_AMOUNTS.items() if name in stated}
        if self.stocks:
            quantities |= {"soc_gain_t_c": effect, "net_t_co2e": self.balance.net_t_co2e}
        self.choices = FieldChoices(self.effects, fields, effect, self.balance.cost_eur_yr, quantities)

    def summary(self, plan: Targeting) -> dict:
        """The plan's row of `trial_policies`."""
        area_ha = self.choices.area_ha.sum()
        low, high = self._sampling_interval(plan)
        draws = _gain_draws(plan.predicted_gain, low, high, self.site_sd, self.seed)
        totals = self._account(plan, draws)
        row = {
            **totals,
            "supported": self._is_backed(plan, low),
            "treated_ha": plan.treated_share * area_ha,
            "treated_share": plan.treated_share,
            "predicted_gain": plan.predicted_gain,
            "gap": plan.gap,
            "net_t_co2e_ha": totals.net_t_co2e / area_ha,
            "net_q05_t_co2e_ha": totals.net_q05_t_co2e / area_ha,
            "net_q95_t_co2e_ha": totals.net_q95_t_co2e / area_ha,
            "cost_eur_ha_yr": totals.cost_eur_yr / area_ha,
        }
        row["gain_low"], row["gain_high"] = (
            np.quantile(draws, [TAIL, 1 - TAIL]) if self.site_sd else (low, high)
        )
        unknown = [
            *(() if self.stocks else tables.NEED_STOCKS),
            *(() if self.has_costs else tables.NEED_COSTS),
            *(() if self.has_areas else tables.NEED_AREAS),
        ]
        return row | dict.fromkeys(unknown, np.nan) | {"headline": self._headline(row, totals)}

    def budget_curve(self) -> pd.DataFrame:
        """Rows of `trial_budget_curve`. If the trial states no cost, the budget is the area treated."""
        choices, area_ha = self.choices, self.choices.area_ha.sum()
        price = np.maximum(choices.cost_eur_ha_yr, 0) if self.has_costs else np.arange(len(self.arms)) > 0
        budget, gain = choices.budget_curve(np.broadcast_to(price, choices.effect.shape))
        if self.has_areas:
            unit = "EUR/yr" if self.has_costs else "ha"
        else:
            budget, unit = (
                (budget / area_ha, "EUR/ha/yr") if self.has_costs else (100 * budget / area_ha, "%")
            )
        curve = {
            "point": np.arange(len(budget)),
            "budget": budget,
            "budget_unit": unit,
            "predicted_gain": gain / area_ha,
            "soc_gain_t_c": gain if self.stocks and self.has_areas else np.nan,
        }
        return pd.DataFrame(curve)

    def _sampling_interval(self, plan: Targeting) -> tuple[float, float]:
        """The 95 % interval of the mean gain over all the area, on fields like the trial's plots."""
        choices, treatable = self.choices, self.choices.treatable
        low, high = self.effects.gain_interval(
            self.model_effect[treatable],
            plan.choice[treatable],
            choices.area_ha[treatable],
            self.analysed.averages,
        )
        share = np.average(treatable, weights=choices.area_ha)
        return share * low, share * high

    def _is_backed(self, plan: Targeting, low: float) -> bool:
        """Whether the trial shows that this very plan gains soil carbon.

        Its interval must lie above zero. If it picks among the fields by their covariates, so must that of
        the held-out gain at its own share of the land.
        """
        if self.analysed.recommendation == "nothing" or not low > 0:
            return False
        picks = self.effects.plots.covariates and np.ptp(plan.choice[self.choices.treatable]) > 0
        return not picks or self.effects.evaluate(plan.treated_share).low > 0

    def _account(self, plan: Targeting, gain_draws: np.ndarray) -> pd.Series:
        """The account's totals and intervals, and what the outlay buys."""
        chosen = Balance(chosen_changes(self.balance.changes, plan.choice), self.balance.factors)
        area_ha, treated = self.choices.area_ha, (plan.choice[:, None] > 0).astype(float)
        # All treated fields share one error, whose draws the trial gives.
        parts = {"gain": chosen.changes.gain_t_c, "shared_sd": treated}
        error_per_treated_ha = (gain_draws - plan.predicted_gain) / (plan.treated_share or 1)
        setup_eur_yr = np.zeros(len(chosen.factors.land.places))
        setup_eur_yr[0] = plan.setup_eur_yr  # only the sum over regions is used
        totals = plan_totals(chosen, parts, area_ha, self.seed, setup_eur_yr, error_per_treated_ha).overall

        paid = pick(self.choices.cost_eur_ha_yr, plan.choice) > 0
        bought = (area_ha * chosen.net_t_co2e[:, 0])[paid | (plan.setup_eur_yr > 0)].sum()
        payments = {
            "outlay_eur_yr": plan.outlay_eur_yr,
            "unpaid_t_co2e": (totals.net_t_co2e - bought) * (treated[~paid].any() and not plan.setup_eur_yr),
            "bought_t_co2e": bought,
            "bought_eur_t_co2e": per_tonne(plan.outlay_eur_yr, chosen.changes.years, bought).item(),
        }
        return pd.concat([totals, pd.Series(payments)])

    def _headline(self, row: dict, totals: pd.Series) -> str:
        if not row["treated_share"]:
            return "Changes nothing: within its limits, no plan does better than the control."
        trial, area_ha = self.analysed.trial, self.choices.area_ha.sum()
        mean = with_interval(
            row["predicted_gain"], row["gain_low"], row["gain_high"], tables.in_words(self.unit)
        )
        sentences = [
            f"Treats {100 * row['treated_share']:.3g} % of the land, and by year {trial.duration_years:g} "
            f"changes the mean soil carbon of all of it by {mean}.",
            f"The trial {'backs' if row['supported'] else 'does not back'} this plan.",
        ]
        if self.stocks and self.has_areas:
            sentences += [net_benefit(totals), *([payment(totals)] if self.has_costs else [])]
        elif self.stocks:
            per_ha = (totals / area_ha).fillna(0)
            per_ha["net_positive_probability"] = totals.net_positive_probability
            sentences.append(
                f"The plots have no areas, so these figures are per hectare. {net_benefit(per_ha)}"
            )
        return " ".join(sentences)


def _gain_draws(predicted: float, low: float, high: float, site_sd: float, seed: int) -> np.ndarray:
    """(DRAWS,) of a plan's mean gain: (predicted + e) x f.

    e is normal, with each side stretched to reach that limit of the 95 % interval from `low` to `high`. f is
    lognormal with a mean of 1 and the standard deviation `site_sd`.
    """
    generator, scores = np.random.default_rng(seed), ndtri((np.arange(DRAWS) + 0.5) / DRAWS)
    sampling, site = generator.permutation(scores), generator.permutation(scores)
    reach = np.where(sampling < 0, predicted - low, high - predicted)
    return (predicted + reach * sampling / ndtri(1 - TAIL)) * lognormal(site_sd, site)
