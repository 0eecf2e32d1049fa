"""What a policy's settings name that the data lack."""

from collections.abc import Collection, Iterator

import pandas as pd

from soc_pipeline.contracts.simus import with_users_ids
from soc_pipeline.core.errors import some
from soc_pipeline.core.places import listed_places
from soc_pipeline.policy.settings import QUANTITIES, Rules

ALWAYS_KNOWN = ("treated_area_ha", "treated_units", "outlay_eur_yr", "cost_eur_yr")  # totals of any choices


def rule_problems(
    rules: Rules, units: pd.DataFrame, options: Collection[str], quantities: Collection[str] | None = None
) -> Iterator[str]:
    """What the rules name that the data lack. Give `quantities` if the choices have only some."""
    codes = {per: set(units[per].dropna()) if per in units else set() for per in ("region", "country")}
    lists = rules.allowed_scenarios or ()
    named = [name for each in lists.values() for name in each] if isinstance(lists, dict) else lists
    yield from unknown("allowed_scenarios", named, options)
    yield from unknown("allowed_scenarios", listed_places(lists), codes["region"] | codes["country"])
    yield from unknown("setup.scenario", [cost.scenario for cost in rules.setup], options)
    yield from unknown(
        "setup.place", [cost.place for cost in rules.setup], codes["region"] | codes["country"]
    )
    yield from unknown("cluster_by", [rules.cluster_by], list(with_users_ids(units).columns))
    for limit in rules.limits:
        if quantities is not None and QUANTITIES[limit.quantity].total not in {*quantities, *ALWAYS_KNOWN}:
            yield f"limits: {limit.quantity} is not known for these units. Remove that limit."
        if limit.per and not codes[limit.per]:
            yield f"limits: the units have no {limit.per}. Give them one, or remove `per`."
        elif limit.per:
            places = listed_places(limit.at_most, limit.at_least)
            yield from unknown(f"limits ({limit.quantity} per {limit.per})", places, codes[limit.per])


def unknown(setting: str, named: Collection[object], known: Collection[object]) -> Iterator[str]:
    if missing := [repr(name) for name in dict.fromkeys(named) if name is not None and name not in known]:
        remedy = (
            f"Choose from {some(sorted(map(str, known)), 20)}." if known else "There are none: remove it."
        )
        yield f"{setting} names {some(missing)}, which the data do not have. {remedy}"
