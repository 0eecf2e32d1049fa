"""A policy and its results in plain sentences. The terminal, the notes and the report all use these."""

import pandas as pd

from soc_pipeline.account.items import EMISSION_ITEMS
from soc_pipeline.account.wording import net_benefit, rounded
from soc_pipeline.core.errors import some
from soc_pipeline.core.places import ELSEWHERE
from soc_pipeline.core.text import capitalised, chance
from soc_pipeline.policy.option_tables import MEAN_CLIMATE
from soc_pipeline.policy.settings import QUANTITIES, Policy, TotalLimit

# The topics of a policy's two notes of kind `result`.
HEADLINE, GROUNDS = "headline", "grounds"

SMALLEST_CHANGE_PCT = 0.05  # less would print as zero
# A break-even is worth saying only if a real leakage could reach it, in t CO2e per t: a judgement.
PLAUSIBLE_LEAKAGE = {"lost grain": 3, "diverted straw": 1.5}
NOTABLE_SHARE = 0.01  # a comparison that differs from the policy by less than this says nothing


def aim(policy: Policy) -> str:
    """What the policy asks for."""
    price = _exact(policy.carbon_price_eur_t_co2e or 0)
    text = {
        "net_co2e": "The largest net benefit to the climate",
        "soc": "The most soil carbon",
        "money": f"What helps the climate and pays at {price} EUR/t CO2e",
        "cost": "The least cost",
    }[policy.objective]
    for target, unit in ((policy.target_t_co2e, "t CO2e"), (policy.target_t_c, "t C")):
        if target is not None:
            text += f", with a target of {_exact(target)} {unit}"
    if policy.confidence:
        text += (
            f", counting only what each field reaches with a chance of {_exact(100 * policy.confidence)} %"
        )
    return f"{text}."


def limits(policy: Policy) -> list[str]:
    """Each rule that binds the plan, as a phrase."""
    found = []
    if policy.budget_eur_yr is not None:
        basis = "outlay" if policy.cost_basis == "outlay" else "net cost"
        found.append(f"{basis} at most {_exact(policy.budget_eur_yr)} EUR a year")
    found += [phrase for limit in policy.limits for phrase in _limit(limit)]
    binding = ", for today's practice too" * policy.mandatory
    if policy.max_n_kg_ha is not None:
        found.append(f"N rate at most {_by_place(policy.max_n_kg_ha, ' kg/ha')}{binding}")
    if isinstance(policy.allowed_scenarios, dict):
        found.append(f"only the scenarios listed for each place{binding}")
    elif policy.allowed_scenarios is not None:
        found.append(f"only {some(policy.allowed_scenarios) or 'the baseline'}{binding}")
    if policy.min_soc_t_c_ha is not None:
        found.append(f"each field's stock at least {_by_place(policy.min_soc_t_c_ha, ' t C/ha')}")
    if policy.min_soc_quantile is not None:
        found.append(
            f"each field's stock above that of {_exact(100 * policy.min_soc_quantile)} % of its region"
        )
    if policy.cluster_by:
        found.append(f"one practice for each {policy.cluster_by}")
    if policy.setup:
        found.append("a set-up cost for each practice in each region")
    return found


def headline(summary: pd.Series) -> str:
    """A policy's row of `policy_summary`, fit to be quoted."""
    if not summary.treated_units:
        text = "Changes nothing: within its limits, no plan does better than the baseline."
    else:
        text = " ".join(filter(None, [gain(summary), benefit(summary), payment(summary), harvests(summary)]))
    if pd.notna(summary.target_probability):
        text += f" The chance of meeting the target is {chance(summary.target_probability)}."
    return text


def gain(summary: pd.Series) -> str:
    last_year = int(summary.start_year + summary.horizon_years - 1)
    climate = "the mean of the climates" if summary.climate == MEAN_CLIMATE else summary.climate
    uptake = f", with uptake spread over {int(summary.uptake_years)} years" * int(summary.uptake_years > 1)
    return (
        f"{'Loses' if summary.soc_gain_t_c < 0 else 'Gains'} {rounded(abs(summary.soc_gain_t_c))} t C on "
        f"{100 * summary.treated_area_ha / summary.area_ha:.3g} % of cropland in "
        f"{int(summary.start_year)}-{last_year}, under {climate}{uptake}."
    )


def benefit(summary: pd.Series) -> str:
    return net_benefit(summary) if pd.notna(summary.net_t_co2e) else ""


def payment(summary: pd.Series) -> str:
    """What the outlay buys, apart from what the model's farms would do unpaid."""
    if not summary.outlay_eur_yr:
        return "In the model, none of this needs a payment."
    outlay, unpaid = f"outlay of {rounded(summary.outlay_eur_yr)} EUR/yr", summary.unpaid_t_co2e
    if pd.isna(summary.bought_eur_t_co2e):
        what = "further net benefit" if unpaid > 0 else "net benefit"
        return f"It needs an {outlay}" + (f", which buys no {what}." if pd.notna(summary.net_t_co2e) else ".")
    price = f"at {rounded(summary.bought_eur_t_co2e)} EUR/t CO2e"
    if unpaid > 0:
        return (
            f"Of this, {rounded(unpaid)} t need no payment in the model; the {outlay} buys the other "
            f"{rounded(summary.bought_t_co2e)} t, {price}."
        )
    return f"The {outlay} buys this {price}."


def harvests(summary: pd.Series) -> str:
    changes = {
        "harvests": summary.grain_change_pct,
        "straw removed": summary.straw_change_pct,
        "synthetic N": summary.n_change_pct,
    }
    shown = [f"{name} {pct:+.1f} %" for name, pct in changes.items() if abs(pct) >= SMALLEST_CHANGE_PCT]
    return f"Changes: {', '.join(shown)}." if shown else ""


def grounds(summary: pd.Series) -> str:
    """What the result rests on, as far as that is worth saying."""
    sentences = []
    simulated, share = rounded(summary.epic_soc_gain_t_c), f"{summary.epic_area_pct:.3g}"
    # Where the responses are the simulator's own figures, there is nothing to check.
    if summary.epic_area_pct > 0 and summary.epic_soc_gain_t_c != summary.claimed_soc_gain_t_c:
        where = "" if share == "100" else f"On the {share} % of the changed area that they cover, "
        text = f"{where}the runs of {summary.simulator} give {simulated} t C"
        sentences.append(f"{capitalised(text)} for {rounded(summary.claimed_soc_gain_t_c)} claimed.")
    if summary.extrapolated_area_pct > 0:
        sentences.append(
            f"The gain is extrapolated on {summary.extrapolated_area_pct:.3g} % of the changed area."
        )
    labels = {"soc": "Soil carbon"} | {item.name: item.label for item in EMISSION_ITEMS}
    if zero := [labels[name] for name in summary.zero_terms.split(", ") if name]:
        sentences.append(f"The study takes these as zero: {'; '.join(zero)}.")
    rates = {
        "lost grain": summary.break_even_grain_t_co2e_t_dm,
        "diverted straw": summary.break_even_straw_t_co2e_t_dm,
    }
    near = [
        f"a tonne of {name} cost {rate:.2g} t CO2e"
        for name, rate in rates.items()
        if rate < PLAUSIBLE_LEAKAGE[name]
    ]
    if near:
        sentences.append(f"The net benefit would vanish if, all told, {' or '.join(near)}.")
    return " ".join(sentences)


def cheaper_plan(comparisons: pd.DataFrame) -> str:
    """The plan that is nearly as good for less, if any, from one policy's `policy_comparisons`."""
    plans = comparisons.set_index("plan")
    if "cheapest" not in plans.index:
        return ""
    best, cheap = plans.loc["policy"], plans.loc["cheapest"]
    if not (best.objective_value > 0 and cheap.outlay_eur_yr < (1 - NOTABLE_SHARE) * best.outlay_eur_yr):
        return ""
    kept, saved = cheap.objective_value / best.objective_value, 1 - cheap.outlay_eur_yr / best.outlay_eur_yr
    return (
        f"A plan that reaches {100 * kept:.0f} % as much needs {100 * saved:.0f} % less outlay: "
        f"{rounded(cheap.outlay_eur_yr)} EUR/yr."
    )


def against_one_rule(comparisons: pd.DataFrame, summary: pd.Series) -> str:
    """What targeting is worth, from one policy's `policy_comparisons`."""
    plans = comparisons.dropna(subset="scenario").set_index("plan")
    sentences = []
    if "blanket" not in plans.index:
        sentences.append("No single practice on all the land both helps and keeps to the limits.")
    verb = {"cost": "Costs", "money": "Earns"}.get(summary.objective, "Gains")
    for name, plan in plans.drop_duplicates(["scenario", "objective_value"]).iterrows():
        ahead = summary.objective_value - plan.objective_value
        where = "wherever it is allowed" if name == "blanket" else "on a random share of the land"
        if abs(ahead) > NOTABLE_SHARE * abs(summary.objective_value):
            size = f"{rounded(abs(ahead))} {summary.objective_unit} {'less' if ahead < 0 else 'more'}"
            sentences.append(f"{verb} {size} than {plan.scenario} {where}.")
    return " ".join(sentences)


def _limit(limit: TotalLimit) -> list[str]:
    quantity = QUANTITIES[limit.quantity]
    each = f" in each {limit.per}" if limit.per else ""
    phrases = []
    for side, cap in (("at most", limit.at_most), ("at least", limit.at_least)):
        if isinstance(cap, dict):
            phrases.append(f"{quantity.words} {side} {_by_place(cap, quantity.unit)}")
        elif cap is not None and quantity.is_change:
            phrases.append(_rise_or_fall(quantity.subject, side, cap) + each)
        elif cap is not None:
            phrases.append(f"{quantity.words} {side} {_exact(cap)}{quantity.unit}{each}")
    return phrases


def _rise_or_fall(what: str, side: str, pct: float) -> str:
    """A change of at least -1 % is a fall of at most 1 %."""
    if pct == 0:
        return f"no {'rise' if side == 'at most' else 'fall'} in {what}"
    if pct > 0:
        return f"{what} up by {side} {_exact(pct)} %"
    return f"{what} down by {'at least' if side == 'at most' else 'at most'} {_exact(-pct)} %"


def _by_place(setting: float | dict[str, float], unit: str) -> str:
    if not isinstance(setting, dict):
        return f"{_exact(setting)}{unit}"
    where = {code: "elsewhere" if code == ELSEWHERE else f"in {code}" for code in setting}
    return some([f"{_exact(value)}{unit} {where[code]}" for code, value in setting.items()], 4)


def _exact(value: float) -> str:
    return f"{value:,.12g}"
