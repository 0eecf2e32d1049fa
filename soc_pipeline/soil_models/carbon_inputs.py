"""From harvests and amendments to carbon inputs.

The allometry is that of Bolinder et al. (2007) as AMG uses it. Its ratios and humification coefficients
are AMG's (Clivot et al. 2019; doi:10.57745/MEQQIX), and belong together. Amendments follow Levavasseur
et al. (doi:10.1111/sum.12856). Shares of lignin and N are the IPCC's (2019 Refinement, volume 4, chapter
5); a plant or amendment that it does not list takes those of the nearest one. The months of growth and
of input are a judgement of temperate Europe.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from soc_pipeline.core.errors import InputError
from soc_pipeline.soil_models.drivers import MONTHS, CarbonInput, OrganicMatter

# Of dry matter. AMG's table of plants (parameters_PLANT.csv in inrae/AMG_base) gives these for every crop.
SHOOT_C_SHARE, ROOT_C_SHARE = 0.44, 0.40
ROOTS_WITH_EXUDATES = 1.65  # times the roots that are found at harvest
ROOT_HUMIFICATION = 0.40
HARVEST_MONTH, AMENDMENT_MONTH, COVER_CROP_END_MONTH = 8, 9, 11


def _months(first: int, last: int) -> np.ndarray:
    """Twelve values: 1 from the first month to the last, which may be in the next year, and else 0."""
    months = ((np.arange(1, MONTHS + 1) - first) % MONTHS <= (last - first) % MONTHS).astype(float)
    months.flags.writeable = False
    return months


_WINTER_CROP, _WINTER_RAPE, _ALL_YEAR = _months(11, 8), _months(9, 7), _months(1, 12)
_SPRING_CROP, _LATE_CROP = _months(5, 8), _months(5, 10)
COVER_CROP_MONTHS = _months(9, COVER_CROP_END_MONTH)


@dataclass(frozen=True, eq=False)
class CropTraits:
    """How a crop's dry matter divides, and what its residues are like."""

    harvest_index: float  # the harvested share of the shoots; 0 for a cover crop
    shoot_root_ratio: float
    root_beta: float  # 1 - beta^d of the roots lie within d cm (Gale and Grigal 1987)
    stubble_share: float  # of the straw, what stays on the field after baling
    shoots: OrganicMatter
    cover: np.ndarray  # 1 in each of the twelve months in which it grows

    @property
    def spring_sown(self) -> bool:
        """Whether the land is free for a cover crop in the winter before."""
        return not self.cover[0]

    def straw_t_dm_ha(self, yield_t_dm_ha: ArrayLike) -> np.ndarray:
        """All shoots but the harvest: Y (1 - HI) / HI."""
        return np.asarray(yield_t_dm_ha, dtype=float) * (1 - self.harvest_index) / self.harvest_index

    def baled_straw_t_dm_ha(self, yield_t_dm_ha: ArrayLike) -> np.ndarray:
        """The straw that baling takes off the field."""
        return self.straw_t_dm_ha(yield_t_dm_ha) * (1 - self.stubble_share)

    def roots(self, shoots_t_dm_ha: np.ndarray, depth_cm: ArrayLike, month: int) -> CarbonInput:
        """Roots and exudates down to a depth: 0.40 x 1.65 x shoots / SR x (1 - beta^depth)."""
        within_depth = 1 - self.root_beta ** np.asarray(depth_cm, dtype=float)
        t_dm_ha = ROOTS_WITH_EXUDATES * shoots_t_dm_ha / self.shoot_root_ratio * within_depth
        return CarbonInput(
            replace(self.shoots, humification=ROOT_HUMIFICATION), ROOT_C_SHARE * t_dm_ha, month
        )


# Shares of lignin and of N in dry matter.
_GENERIC, _GRAIN, _WHEAT, _BARLEY = (0.073, 0.0083), (0.074, 0.0068), (0.053, 0.0069), (0.046, 0.009)
_OAT, _RYE, _MAIZE, _SORGHUM = (0.047, 0.0073), (0.05, 0.008), (0.11, 0.0063), (0.06, 0.0065)
_PULSE, _SOYBEAN, _TUBER, _LEGUME = (0.075, 0.008), (0.085, 0.008), (0.073, 0.0169), (0.072, 0.025)
_GRASS, _GRASS_CLOVER, _FORAGE = (0.049, 0.0126), (0.061, 0.0178), (0.049, 0.0134)
_CATTLE_MANURE, _PIG_MANURE = (0.13, 0.029), (0.05, 0.041)

CROPS = {
    # Harvest index, shoot : root, beta, stubble share, and the shoots' humification.
    "winter wheat": CropTraits(0.479, 7.517, 0.960, 0.5, OrganicMatter(0.217, *_WHEAT), _WINTER_CROP),
    "spring wheat": CropTraits(0.510, 7.517, 0.960, 0.5, OrganicMatter(0.217, *_WHEAT), _SPRING_CROP),
    "durum wheat": CropTraits(0.441, 7.517, 0.960, 0.5, OrganicMatter(0.217, *_WHEAT), _WINTER_CROP),
    "rye": CropTraits(0.490, 7.517, 0.951, 0.5, OrganicMatter(0.217, *_RYE), _WINTER_CROP),
    "triticale": CropTraits(0.441, 7.517, 0.951, 0.5, OrganicMatter(0.217, *_GRAIN), _WINTER_CROP),
    "winter barley": CropTraits(0.510, 7.517, 0.941, 0.5, OrganicMatter(0.222, *_BARLEY), _WINTER_CROP),
    "spring barley": CropTraits(0.531, 7.517, 0.941, 0.5, OrganicMatter(0.233, *_BARLEY), _SPRING_CROP),
    "winter oat": CropTraits(0.500, 7.517, 0.939, 0.5, OrganicMatter(0.233, *_OAT), _WINTER_CROP),
    "spring oat": CropTraits(0.500, 7.517, 0.939, 0.5, OrganicMatter(0.233, *_OAT), _SPRING_CROP),
    "grain maize": CropTraits(0.490, 6.207, 0.952, 0.5, OrganicMatter(0.233, *_MAIZE), _LATE_CROP),
    "silage maize": CropTraits(0.963, 4.04, 0.952, 1, OrganicMatter(0.233, *_MAIZE), _LATE_CROP),
    "sorghum": CropTraits(0.419, 4.04, 0.952, 0.3, OrganicMatter(0.233, *_SORGHUM), _LATE_CROP),
    "winter rapeseed": CropTraits(0.248, 4.95, 0.919, 0.415, OrganicMatter(0.231, *_GENERIC), _WINTER_RAPE),
    "spring rapeseed": CropTraits(0.194, 4.95, 0.919, 0.2, OrganicMatter(0.231, *_GENERIC), _SPRING_CROP),
    "sunflower": CropTraits(0.329, 7.517, 0.929, 0.2, OrganicMatter(0.251, *_GENERIC), _LATE_CROP),
    "soybean": CropTraits(0.320, 7.517, 0.939, 0.4, OrganicMatter(0.276, *_SOYBEAN), _LATE_CROP),
    "linseed": CropTraits(0.359, 9.35, 0.929, 0.2, OrganicMatter(0.270, *_GENERIC), _SPRING_CROP),
    "field pea": CropTraits(0.571, 7.517, 0.963, 0.4, OrganicMatter(0.276, *_PULSE), _SPRING_CROP),
    "faba bean": CropTraits(0.531, 4.04, 0.955, 0.4, OrganicMatter(0.276, *_PULSE), _SPRING_CROP),
    "sugar beet": CropTraits(0.778, 31.35, 0.926, 0.09, OrganicMatter(0.315, *_TUBER), _LATE_CROP),
    "fodder beet": CropTraits(0.778, 31.35, 0.926, 0.09, OrganicMatter(0.315, *_TUBER), _LATE_CROP),
    "potato": CropTraits(0.846, 31.35, 0.926, 1, OrganicMatter(0.238, *_TUBER), _LATE_CROP),
    # Vegetables take the values of cabbage. Both leys take the harvest index and roots of Italian ryegrass:
    # of AMG's grasses, it is nearest to the median of the published values in docs/methods/soil-models.md.
    "vegetables": CropTraits(0.833, 9.35, 0.926, 1, OrganicMatter(0.344, *_TUBER), _LATE_CROP),
    "grass": CropTraits(0.833, 1.65, 0.946, 1, OrganicMatter(0.217, *_GRASS), _ALL_YEAR),
    "grass-clover": CropTraits(0.833, 1.65, 0.946, 1, OrganicMatter(0.276, *_GRASS_CLOVER), _ALL_YEAR),
    "alfalfa": CropTraits(0.900, 1.937, 0.966, 1, OrganicMatter(0.276, *_LEGUME), _ALL_YEAR),
    "whole-crop cereal": CropTraits(0.917, 3.673, 0.960, 1, OrganicMatter(0.310, *_WHEAT), _WINTER_CROP),
    "whole-crop mustard": CropTraits(0.875, 8.056, 0.929, 1, OrganicMatter(0.227, *_GENERIC), _SPRING_CROP),
    "bare soil": CropTraits(1, np.inf, 1, 1, OrganicMatter(0, *_GENERIC), 0 * _ALL_YEAR),
}

COVER_CROPS = {
    "mustard": CropTraits(0, 5.524, 0.75, 1, OrganicMatter(0.357, *_FORAGE), COVER_CROP_MONTHS),
    "radish": CropTraits(0, 9.35, 0.75, 1, OrganicMatter(0.397, *_FORAGE), COVER_CROP_MONTHS),
    "ryegrass": CropTraits(0, 2.1, 0.75, 1, OrganicMatter(0.390, *_FORAGE), COVER_CROP_MONTHS),
    "legume": CropTraits(0, 8.663, 0.75, 1, OrganicMatter(0.379, *_LEGUME), COVER_CROP_MONTHS),
    "mixture": CropTraits(0, 3.064, 0.75, 1, OrganicMatter(0.361, *_GRASS_CLOVER), COVER_CROP_MONTHS),
}

AMENDMENTS = {
    "manure": OrganicMatter(0.64, *_CATTLE_MANURE, processed=True),  # of cattle
    "slurry": OrganicMatter(0.45, *_CATTLE_MANURE, processed=True),  # of cattle
    "pig_slurry": OrganicMatter(0.55, *_PIG_MANURE, processed=True),
    "compost": OrganicMatter(0.77, *_CATTLE_MANURE, processed=True),  # green and biowaste
    "manure_compost": OrganicMatter(0.71, *_CATTLE_MANURE, processed=True),
    "sludge": OrganicMatter(0.46, *_CATTLE_MANURE, processed=True),  # dewatered sewage
    "digestate": OrganicMatter(0.66, *_CATTLE_MANURE, processed=True),  # of farm residues
    "straw": CROPS["spring barley"].shoots,
    # No values were found for these three. They borrow those of ryegrass, green-waste compost and straw.
    "green_manure": COVER_CROPS["ryegrass"].shoots,
    "peat": OrganicMatter(0.82, *_CATTLE_MANURE, processed=True),
    "sawdust": CROPS["spring barley"].shoots,
}


def crop_inputs(
    crop: str, yield_t_dm_ha: ArrayLike, straw_removed_share: ArrayLike = 0.0, depth_cm: ArrayLike = 30.0
) -> tuple[CarbonInput, CarbonInput]:
    """The carbon in the shoots and in the roots that a harvested crop leaves.

    `straw_removed_share` is the share of the land whose straw is baled. Stubble and chaff stay even there.
    The three arrays broadcast to (units, scenarios, years), and the result is linear in the yield.
    """
    traits = _named(CROPS, crop, "crop")
    removed_share = np.asarray(straw_removed_share, dtype=float)
    if not np.all((removed_share >= 0) & (removed_share.round(9) <= 1)):
        raise InputError("`straw_removed_share` must be a number from 0 to 1.")
    left_t_dm_ha = traits.straw_t_dm_ha(yield_t_dm_ha) * (1 - removed_share * (1 - traits.stubble_share))
    shoots_t_dm_ha = np.asarray(yield_t_dm_ha, dtype=float) / traits.harvest_index
    return (
        CarbonInput(traits.shoots, SHOOT_C_SHARE * left_t_dm_ha, HARVEST_MONTH),
        traits.roots(shoots_t_dm_ha, depth_cm, HARVEST_MONTH),
    )


def cover_crop_inputs(
    kind: str, shoots_t_dm_ha: ArrayLike, depth_cm: ArrayLike = 30.0
) -> tuple[CarbonInput, CarbonInput]:
    """The carbon in the shoots and in the roots of a cover crop, all of which stays on the field."""
    traits = _named(COVER_CROPS, kind, "cover crop")
    t_dm_ha = np.asarray(shoots_t_dm_ha, dtype=float)
    return (
        CarbonInput(traits.shoots, SHOOT_C_SHARE * t_dm_ha, COVER_CROP_END_MONTH),
        traits.roots(t_dm_ha, depth_cm, COVER_CROP_END_MONTH),
    )


def amendment_input(name: str, t_c_ha: ArrayLike) -> CarbonInput:
    """Carbon that is brought to the field after the harvest."""
    return CarbonInput(_named(AMENDMENTS, name, "amendment"), t_c_ha, AMENDMENT_MONTH)


_Entry = TypeVar("_Entry")


def _named(table: Mapping[str, _Entry], name: str, what: str) -> _Entry:
    if name not in table:
        raise InputError(f"There is no {what} '{name}'. Choose the nearest of {', '.join(table)}.")
    return table[name]
