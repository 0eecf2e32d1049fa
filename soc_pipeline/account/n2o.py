"""Nitrous oxide from the nitrogen that a field receives, by IPCC's Tier 1 method.

"IPCC" is the 2019 Refinement to the IPCC Guidelines, volume 4, chapter 11. Where it gives a 95 % range, the
error here is that range divided by 3.92 times the central value.
"""

from soc_pipeline.account.terms import Driver, Estimate, Factor, Term

N2O_PER_N = 44 / 28
N2O = "N2O factors"  # the source of doubt under which their errors count

DIRECT = Factor(
    "direct_n2o_share",
    Estimate(0.010, 41),
    N2O,
    "kg N2O-N per kg of synthetic N. Without it, IPCC 2019, table 11.1: 0.016 in a wet climate, 0.005 in "
    "a dry one, and 0.010 where the study has no weather.",
    wet=Estimate(0.016, 10),
    dry=Estimate(0.005, 56),
    is_share=True,
)
OTHER_DIRECT = Factor(
    "other_n2o_share",
    Estimate(0.010, 41),
    N2O,
    "kg N2O-N per kg of N in straw, manure and compost. Without it, `direct_n2o_share` if that is stated, "
    "and else IPCC 2019, table 11.1: 0.006 if wet, 0.005 if dry, and 0.010 without weather.",
    wet=Estimate(0.006, 43),
    dry=Estimate(0.005, 56),
    follows=DIRECT,
    is_share=True,
)
VOLATILISED = Factor(
    "volatilised_share",
    Estimate(0.11, 72),
    N2O,
    "Share of synthetic N that volatilises. IPCC 2019, table 11.3.",
    is_share=True,
)
ORGANIC_VOLATILISED = Factor(
    "organic_volatilised_share",
    Estimate(0.21, 38),
    N2O,
    "Share of the N in manure and compost that volatilises. IPCC 2019, table 11.3.",
    is_share=True,
)
FROM_VOLATILISED = Factor(
    "volatilised_n2o_share",
    Estimate(0.010, 41),
    N2O,
    "kg N2O-N per kg N volatilised. Without it, IPCC 2019, table 11.3: 0.014 if wet, 0.005 if dry, and "
    "0.010 without weather.",
    wet=Estimate(0.014, 11),
    dry=Estimate(0.005, 56),
    is_share=True,
)
LEACHED = Factor(
    "leached_share",
    Estimate(0.24, 77),
    N2O,
    "Share of added N that leaches, or a table of them by place with a `default`. Without it, IPCC 2019, "
    "table 11.3: 0.24, or 0 on rain-fed land in a dry climate.",
    wet=Estimate(0.24, 77),
    dry=Estimate(0, 77),  # irrigated land leaches there too, and with this error
    by_place=True,
    is_share=True,
)
FROM_LEACHED = Factor(
    "leached_n2o_share",
    Estimate(0.011, 46),
    N2O,
    "kg N2O-N per kg N leached. IPCC 2019, table 11.3.",
    is_share=True,
)
GWP = Factor(
    "n2o_gwp",
    Estimate(273, 0),  # a convention of reporting, and so exact
    N2O,
    "kg CO2e per kg N2O: its warming potential over 100 years. IPCC Sixth Assessment Report.",
)


def n2o_terms(n_kg: Driver, direct: Factor, volatilised: Factor | None, *more: Factor) -> tuple[Term, ...]:
    """In t CO2e: N2O from the soil itself, from leached N, and from volatilised N."""
    routes = [(direct,), (LEACHED, FROM_LEACHED), *([(volatilised, FROM_VOLATILISED)] if volatilised else [])]
    return tuple(Term(n_kg, (*route, *more, GWP), N2O_PER_N / 1000) for route in routes)
