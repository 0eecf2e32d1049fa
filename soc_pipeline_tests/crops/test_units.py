"""Soil classes and grid squares as units."""

import numpy as np
import pandas as pd
import pytest
import shapely

from soc_pipeline.core.errors import InputError
from soc_pipeline.core.notes import Notes
from soc_pipeline.sources.crops import units
from soc_pipeline.sources.crops.settings import SoilClasses
from soc_pipeline.sources.crops.soil_classes import depth_factor, read_soil_classes
from soc_pipeline.sources.geo.regions import region_areas_ha

CLASSES = """region,soil_class,share,clay_pct,oc_pct,bulk_density_g_cm3,stones_pct
XA11,sandy,30,8,1.0,1.5,20
XA11,clay,10,40,2.0,1.2,0
"""
X, Y = 4_000_000, 3_000_000
BOUNDARIES = pd.DataFrame(
    {
        "region": ["XA11", "XA12"],
        "country": "XA",
        "shape": [shapely.box(X, Y, X + 35_000, Y + 20_000), shapely.Point(X + 80_000, Y).buffer(17_000)],
    }
)
ARABLE_HA = pd.Series({"XA11": 20_000.0, "XA12": 30_000.0})


def read(tmp_path, text):
    (tmp_path / "soil.csv").write_text(text)
    return read_soil_classes([tmp_path / "soil.csv"], SoilClasses(path="", depth_cm=20), 30, Notes())


def test_depth_follows_its_source():
    layers = np.diff([depth_factor(20, depth_cm) for depth_cm in (20, 40, 60, 80, 100)])
    t_c_ha = 30 * layers / layers[0]
    assert t_c_ha[-1] == pytest.approx(5)
    assert t_c_ha.sum() == pytest.approx(62, rel=0.03)  # the source's total, to which nothing was fitted
    assert depth_factor(20, 30) * depth_factor(30, 20) == pytest.approx(1)


def test_classes_share_the_arable_land_and_lose_their_stones(tmp_path):
    sites = units.class_sites(read(tmp_path, CLASSES), BOUNDARIES, ARABLE_HA, Notes()).set_index("soil_class")
    assert sites.cropland_ha.to_dict() == {"sandy": 15_000, "clay": 5_000}
    assert sites.soc0_t_c_ha.to_dict() == pytest.approx({"sandy": 24 * 1.316, "clay": 48 * 1.316}, rel=1e-3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLASSES + "XA11,clay,10,40,2.0,1.2,0", "two rows for class clay of XA11"),
        (CLASSES + "XA12,loam,10,20,,1.2,0", "class loam of XA12 needs soc0_t_c_ha"),
        (CLASSES.replace("share", "weight"), "no column 'share'"),
    ],
)
def test_refusals(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_areas_in_thousands_are_refused():
    with pytest.raises(InputError, match="kha"):
        units.check_arable_areas(ARABLE_HA / 1000, BOUNDARIES)


def test_squares_tile_the_regions_and_hold_their_arable_land():
    squares, _ = units.grid_sites(BOUNDARIES, 10)
    region_ha = region_areas_ha(BOUNDARIES)
    np.testing.assert_allclose(squares.groupby("region").area_ha.sum(), region_ha, rtol=1e-4)
    values = {
        "clay_pct": np.where(squares.simu_id == 1, np.nan, 20),
        "cropland_share": 0.9 - squares.simu_id % 2 / 3,
    }
    means = squares[["simu_id"]].assign(**values).melt("simu_id", var_name="quantity", value_name="mean")
    sites, _ = units.spread_arable_land(squares, means, ARABLE_HA, Notes())
    np.testing.assert_allclose(sites.groupby("region").cropland_ha.sum(), ARABLE_HA)
    cropland_ha = sites.set_index("simu_id").cropland_ha
    assert 1 not in cropland_ha and cropland_ha[2] / cropland_ha[3] == pytest.approx(0.9 / (0.9 - 1 / 3))


def test_too_fine_a_grid_is_refused_before_it_is_cut():
    with pytest.raises(InputError, match="grid_km"):
        units.grid_sites(BOUNDARIES, 0.01)
