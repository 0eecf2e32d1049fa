"""Text that several outputs share."""

import pyarrow as pa
import pyarrow.compute as pc


def chance(share: float) -> str:
    """A share of random draws, which cannot show that anything is certain."""
    return "under 1 %" if share < 0.01 else "over 99 %" if share > 0.99 else f"{100 * share:.0f} %"


def inert(rows: pa.Table) -> pa.Table:
    """With an apostrophe before any text that a spreadsheet would take for a formula.

    Text that starts with an apostrophe gets another, so that different texts stay different.
    """
    for i, field in enumerate(rows.schema):
        if pa.types.is_string(field.type) or pa.types.is_large_string(field.type):
            rows = rows.set_column(i, field.name, pc.replace_substring_regex(rows[i], r"^\s*[-=+@']", r"'\0"))
    return rows


def capitalised(text: str) -> str:
    """Unlike `str.capitalize`, it leaves the N of "synthetic N" alone."""
    return text[:1].upper() + text[1:]
