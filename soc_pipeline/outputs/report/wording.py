"""Numbers and column names as a reader wants them."""

import math
import re

from soc_pipeline.contracts.simus import SOIL

MISSING = "\N{EN DASH}"
MINUS = "\N{MINUS SIGN}"
CO2E = "CO₂e"

TONNES = f"t {CO2E}"
RATE = "t C/ha a year"
SIGNS = "Green gains carbon and brown loses it."
MODELS = {"pools": "Pools model", "additive": "Additive model", "boosting": "Gradient boosting"}
RESPONSES = {"effect": "Effect of a practice", "soc": "Stock", "soc_change": "Yearly change"}

_SIGNS = {
    "CO2e": CO2E,
    "CO2": "CO₂",
    "N2O": "N₂O",
    "EUR/yr": "EUR a year",
    "-": MINUS,
    " %": "\N{NO-BREAK SPACE}%",
}
_TYPESET = re.compile(
    r"(?<!\w)'[^']*'|`(?P<code>[^`]*)`"  # quoted
    r"|\b(?:CO2e|CO2|N2O|EUR/yr)\b|(?<![^\s(])-(?=\d)|(?<=\d) %"
    r"|(?P<years>(?<![^\s(])\d{4}-\d{4}\b)"
    r"|(?P<millions>(?<![\w,.])\d{1,3}(?:,\d{3}){2,}(?![\w]|[.,]\d))"
)

_VARIABLES = {
    "soc0_t_c_ha": "Starting stock",
    "clay_pct": "Clay",
    "bulk_density_g_cm3": "Bulk density",
    "awc_mm": "Available water",
    "depth_cm": "Soil depth",
    "elevation_m": "Elevation",
    "sand_pct": "Sand",
    "silt_pct": "Silt",
    "oc_pct": "Organic carbon",
    "stones_pct": "Stones",
    "ph": "pH",
    "caco3_g_kg": "Calcium carbonate",
    "n_g_kg": "Total nitrogen",
    "practice": "Practice",
    "tmean_c": "Temperature",
    "prcp_mm": "Precipitation",
    "n_applied_kg_ha": "Fertiliser N",
    "residue_retention_pct": "Residue retention",
    "residue_c_t_c_ha": "Carbon input",
    "residue_removed_t_dm_ha": "Straw removed",
}
_UNITS = {column.name: column.unit for column in SOIL if column.name != "ph"} | {
    "bulk_density_g_cm3": "g/cm³",
    "soc0_t_c_ha": "t C/ha",
    "n_applied_kg_ha": "kg/ha",
    "residue_retention_pct": "%",
    "residue_c_t_c_ha": "t C/ha",
    "residue_removed_t_dm_ha": "t/ha",
}


def typeset(sentence: str) -> str:
    """A note with real minus signs, dashes and subscripts, and with millions in words if round or hectares.

    Quoted names stay as typed.
    """

    def written(found: re.Match[str]) -> str:
        if found["years"]:
            return found[0].replace("-", "\N{EN DASH}")
        if found["millions"]:
            value = float(found[0].replace(",", ""))
            is_area = sentence.startswith(" ha ", found.end())
            return amount(value) if is_area or float(f"{value:.3g}") == value else found[0]
        return found["code"] or _SIGNS.get(found[0], found[0])

    return _TYPESET.sub(written, sentence)


def number(value: float, digits: int = 3) -> str:
    """A result to so many significant digits, zeros included, and no finer than a millionth."""
    if math.isnan(value):
        return MISSING
    scientific = f"{value:.{digits - 1}e}"
    places = min(6, max(0, digits - 1 - int(scientific.partition("e")[2] or 0)))
    rounded = round(float(scientific), places)
    return f"{rounded:,.{places}f}".replace("-", MINUS) if rounded else "0"


def exact(value: float) -> str:
    """A figure that was chosen, not estimated: a setting, a limit or a tick."""
    return f"{value:z,.12g}".replace("-", MINUS)


def amount(value: float, unit: str = "") -> str:
    """To three significant digits, with millions and billions in words."""
    rounded = float(f"{value:.3g}")
    for size, word in ((1e9, "billion"), (1e6, "million")):
        if abs(rounded) >= size:
            return f"{number(rounded / size)} {word} {unit}".strip()
    return f"{number(rounded)} {unit}".strip()


def percent(share: float) -> str:
    """A share of one. Nearly all is never rounded to all."""
    return "over 99 %" if 0.99 < share < 1 - 1e-9 else f"{number(100 * share, 2)}\N{NO-BREAK SPACE}%"


def change(pct: float) -> str:
    shown = f"{pct:+.1f}" if abs(pct) >= 0.05 else f"{pct:+.2f}" if abs(pct) >= 0.005 else "0"
    return f"{shown} %".replace("-", MINUS)


def count(value: float, noun: str = "") -> str:
    return f"{value:,.0f} {noun}{'s' if noun and value != 1 else ''}".strip()


def span(low: float, high: float) -> str:
    """Years, or a range, that may be one value."""
    return f"{low:.0f}" if round(low) == round(high) else f"{low:.0f}\N{EN DASH}{high:.0f}"


def variable(name: str) -> str:
    """A covariate in words; one that the study adds keeps its own name."""
    return _VARIABLES.get(name) or re.sub(r"^practice\[(.*)\]$", r"Practice: \1", name)


def unit_of(name: str) -> str:
    return _UNITS.get(name, "")


def variable_with_unit(name: str) -> str:
    return f"{variable(name)} ({unit_of(name)})" if unit_of(name) else variable(name)
