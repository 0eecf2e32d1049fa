"""What drives a soil carbon model: the soil, the weather and the management, as callers give them."""

from collections.abc import Sequence
from dataclasses import dataclass

from numpy.typing import ArrayLike

MONTHS = 12


@dataclass(frozen=True)
class Topsoil:
    """The layer that is simulated. Each value is one number, or one for each unit.

    The defaults are a judgement of an ordinary arable soil. Only AMG reads pH, lime and C : N, and only
    the IPCC's model reads sand.
    """

    soc_t_c_ha: ArrayLike  # at the start of the first year
    clay_pct: ArrayLike
    sand_pct: ArrayLike | None = None  # if unknown, half of what is not clay
    depth_cm: ArrayLike = 30.0
    ph: ArrayLike = 6.8  # in water
    caco3_g_kg: ArrayLike = 0.0
    c_to_n: ArrayLike = 10.0


@dataclass(frozen=True)
class SoilWeather:
    """Monthly weather. Each array broadcasts to (cells, years, 12), so twelve normals serve every year."""

    tmean_c: ArrayLike
    prcp_mm: ArrayLike  # with any irrigation
    pet_mm: ArrayLike  # potential evapotranspiration, which is 0.75 of open-pan evaporation
    cell: ArrayLike | None = None  # each unit's row; without it, there is one row for all or one for each


@dataclass(frozen=True)
class OrganicMatter:
    """What the three models need to know of a residue or an amendment."""

    humification: float  # AMG: the share of its carbon that becomes soil organic matter
    lignin_share: float  # IPCC: of dry matter
    n_share: float  # IPCC: of dry matter
    processed: bool = False  # already digested or decayed, like manure and compost


@dataclass(frozen=True)
class CarbonInput:
    """Carbon that enters the soil in one month of each year."""

    matter: OrganicMatter
    t_c_ha: ArrayLike  # broadcasts to (units, scenarios, years)
    month: int = 8  # 1 is January


@dataclass(frozen=True)
class FieldManagement:
    """What is done to the land. The first scenario's first tillage is taken to be that of the past."""

    inputs: Sequence[CarbonInput]
    cover: ArrayLike = 1.0  # share of the land under a growing crop: (units, scenarios, years, 12)
    reduced_till_share: ArrayLike = 0.0  # of the land: (units, scenarios, years); the rest is ploughed
    no_till_share: ArrayLike = 0.0
