"""Codes of regions and countries, and notes that list SimUs by their ids."""

import re
from collections.abc import Collection

import pandas as pd

from soc_pipeline.core.errors import InputError, some
from soc_pipeline.core.notes import NoteKind, Notes

_NUTS_CODE = re.compile(
    "(AL|AT|BA|BE|BG|CH|CY|CZ|DE|DK|EE|EL|ES|FI|FR|GR|HR|HU|IE|IS|IT|LI|LT|LU|LV|ME|MK|MT|NL|NO|PL|PT|RO|RS"
    "|SE|SI|SK|TR|UA|UK|XK)[0-9A-Z]{0,3}"
)


def countries_of(codes: pd.Series) -> pd.Series:
    """The country of each NUTS code. Other zones stand for themselves."""
    return codes.str[:2] if are_nuts(codes) else codes


def are_nuts(codes: pd.Series) -> bool:
    return all(_NUTS_CODE.fullmatch(code) for code in codes.dropna().unique())


def check_codes(label: str, regions: pd.Series) -> None:
    """Refuse codes that would name the same file where the file system ignores case."""
    codes = regions.dropna().drop_duplicates().sort_values()
    if (clash := codes[codes.str.casefold().duplicated(keep=False)]).size:
        raise InputError(
            f"{label}: the SimUs' regions {some(clash.tolist())} differ only in letter case. Codes name "
            "files in the lake; spell each region one way."
        )


def name_simus(notes: Notes, kind: NoteKind, message: str, simu_ids: Collection[int]) -> None:
    """Note the message with these SimUs, if there are any."""
    if count := len(simu_ids):
        listing = f"{count:,} SimU{'s' * (count > 1)}: {some(sorted(simu_ids), 5)}"
        notes.add(kind, f"{message} ({listing}).", simu_ids)
