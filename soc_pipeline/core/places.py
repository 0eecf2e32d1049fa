"""Values that differ by place: a region's entry beats a larger place's, which beats the default."""

import re
from collections.abc import Container, Mapping
from typing import TypeVar

ELSEWHERE = "default"  # in a table by place, the key for every place that is not listed
T = TypeVar("T")


def larger_places(code: str) -> list[str]:
    """The NUTS codes that hold this one, the nearest first: DE4 and DE for DE40. Other zones have none."""
    is_nuts = re.fullmatch("[A-Z]{2}[A-Z0-9]{1,3}", code)
    return [code[:length] for length in range(len(code) - 1, 1, -1)] if is_nuts else []


def own_or_larger(region: str, places: Container[str]) -> str | None:
    """The region, if it is among the places; else the nearest of its larger places that is."""
    return next((code for code in (region, *larger_places(region)) if code in places), None)


def at_place(setting: T | dict[str, T] | None, region: str, country: str) -> T | None:
    """The setting itself or, if it is a table by place, the entry that holds in the region."""
    if not isinstance(setting, dict):
        return setting
    return next((setting[code] for code in (region, country, ELSEWHERE) if code in setting), None)


def most_specific(
    entries: Mapping[tuple[str | None, str | None], T], region: str, country: str, item: str
) -> T | None:
    """The entry for a crop or scenario, from entries by (place, item) in which None stands for any."""
    keys = ((place, name) for name in (item, None) for place in (region, country, None))
    return next((entries[key] for key in keys if key in entries), None)


def listed_places(*settings: object) -> list[str]:
    """The codes named by those of the settings that are tables by place."""
    return [code for each in settings if isinstance(each, dict) for code in each if code != ELSEWHERE]
