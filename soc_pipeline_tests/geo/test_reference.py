"""Real files against their published or independently computed values."""

from functools import cache

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from numpy.testing import assert_allclose

from soc_pipeline.app.study import load_study
from soc_pipeline.core.errors import InputError
from soc_pipeline.core.notes import Notes
from soc_pipeline.sources.geo.regions import read_regions
from soc_pipeline.sources.geo.simus import read_simus
from soc_pipeline.sources.geo.sites import place_simus

NUTS_2021 = "geo/nuts/NUTS_RG_20M_2021_4326_LEVL_2.geojson"
read_once = cache(gpd.read_file)


def regions_as_simus(case, reference, *codes):
    regions = read_once(reference / NUTS_2021).set_index("NUTS_ID").loc[list(codes), ["geometry"]]
    regions.assign(simu_id=range(1, len(codes) + 1)).to_file(case.folder / "simus.gpkg")


def extent_as_simu(case, path):
    with rasterio.open(path) as raster:
        frame = gpd.GeoDataFrame({"simu_id": [1]}, geometry=[shapely.box(*raster.bounds)], crs=raster.crs)
    frame.to_file(case.folder / "simus.gpkg")


@pytest.mark.parametrize(("name", "count"), [("epic_sample", 120), ("epic_native", 6)])
def test_the_studies_give_the_expected_simus(case, reference, name, count):
    simus = case.run_study(load_study(reference / "studies" / name / "study.toml"))
    expected = pd.read_csv(reference / "studies/expected_simus.csv", index_col="simu_id").loc[simus.index]
    assert len(simus) == count
    for column in ("region", "weather_cell"):
        assert simus[column].tolist() == expected.pop(column).tolist()
    assert_allclose(simus[expected.columns], expected, rtol=1e-3)


@pytest.mark.parametrize(
    ("file", "count", "codes"),
    [
        ("NUTS_RG_60M_2024_4326_LEVL_2.geojson", 296, ["FRB0", "DE40"]),
        ("NUTS_RG_20M_2021_4326_LEVL_2.geojson", 333, ["FRB0", "DE40"]),
        ("NUTS_RG_60M_2021_3035_LEVL_2.geojson", 334, ["FRB0", "DE40"]),
        ("NUTS_RG_20M_2016_4326_LEVL_2.geojson", 332, ["FRB0", "DE40"]),
        ("NUTS_RG_60M_2013/*", 320, ["FR24", "DE40"]),
        ("nuts_rg_60m_2010_lvl_2/*.shp", 316, ["FR24", "DE40"]),
        ("NUTS_RG_20M_2006_3857_DE/*.shp", 39, ["", "DE41"]),
    ],
)
def test_every_nuts_edition(case, reference, file, count, codes):
    (case.folder / "s.csv").write_text("simu_id,lon,lat,area_ha\n1,1.7,47.5,9\n2,14.07,52.62,9")
    study = case.study(f"[simus]\npath = 's.csv'\n[regions]\npath = '{reference}/geo/nuts/{file}'")
    boundaries = read_regions(study.files(study.regions.path), study.regions)
    assert len(boundaries) == count
    sites, _ = place_simus(
        read_simus([case.folder / "s.csv"], study.simus), boundaries, study.regions, Notes()
    )
    assert sites.region.fillna("").tolist() == codes


def test_a_level_of_a_mixed_file_and_true_areas(case, reference):
    study = case.study(f"[regions]\npath = '{reference}/geo/nuts/NUTS_RG_20M_2006_3857_DE/*'\nlevel = 1")
    states = read_regions(study.files(study.regions.path), study.regions)
    assert len(states) == 16
    assert_allclose(shapely.area(states["shape"]).sum() / 1e6, 357_000, rtol=0.01)
    regions_as_simus(case, reference, "AT12")
    assert_allclose(case.run().area_ha / 100, 19_368, rtol=5e-4)


def test_soilgrids_2017_with_nodata_and_point_depths(case, reference):
    folder = reference / "geo/soil/soilgrids2017_lombardy"
    regions_as_simus(case, reference, "ITC4", "CH07")
    simus = case.run(f"""[soil]
        clay_pct = {{ path = '{folder}/CLYPPT_M_sl2_250m.tiff' }}
        bulk_density_g_cm3 = {{ path = '{folder}/BLDFIE_M_sl2_250m.tiff', unit = "kg/m3" }}""")
    # The reference weighs every cell alike, though the northern ones are 3 % smaller.
    assert_allclose(
        simus[["clay_pct", "bulk_density_g_cm3"]], [[18.5618, 1.1487], [14.0505, 0.9219]], rtol=5e-3
    )
    assert case.table("raster_means").valid_share.iloc[0] < 0.9  # ITC4 reaches beyond the raster

    extent_as_simu(case, folder / "CLYPPT_M_sl1_250m.tiff")
    depths = [0, 5, 15, 30]
    layers = [
        f"{{ path = '{folder}/CLYPPT_M_sl{i}_250m.tiff', depth_cm = {d} }}" for i, d in enumerate(depths, 1)
    ]
    expected = np.trapezoid([17.606, 17.647, 18.299, 19.327], depths) / 30
    assert_allclose(
        case.run(f"[soil.clay_pct]\nlayers = [{', '.join(layers)}]").clay_pct, expected, rtol=5e-3
    )


def test_soilgrids_2_and_its_wrongly_scaled_copy(case, reference):
    folder = reference / "geo/soil/soilgrids2_hispaniola"
    extent_as_simu(case, folder / "clay_0-5cm_mean.tif")
    simus = case.run(f"[soil]\npreset = 'soilgrids2'\npath = '{folder}'")
    expected = np.array([[365.931, 372.534], [330.052, 328.865]]) @ [5, 10] / 150
    assert_allclose(simus.loc[1, ["clay_pct", "silt_pct"]].tolist(), expected, rtol=1e-4)
    case.named("clay_pct span only 15 cm")
    with pytest.raises(InputError, match='set unit = "dg/kg"'):
        case.run(f"[soil.clay_pct]\npath = '{folder}/wrongly_scaled/clay_0-5cm_mean.tif'\nunit = 'g/kg'")


@pytest.mark.parametrize("file", ["clc-aachen_clipped.tif", "clc-aachen_clipped-unflipped.tif"])
def test_corine_either_way_up(case, reference, file):
    path = reference / "geo/soil/aachen" / file
    extent_as_simu(case, path)
    assert_allclose(case.run(f"[land_cover]\npath = '{path}'").cropland_ha, 170_654)
    regions_as_simus(case, reference, "BE33")
    simus = case.run(f"[land_cover]\npath = '{path}'\nclasses = {list(range(1, 45))}")
    assert_allclose(simus.cropland_ha, 199_563.6, rtol=5e-3)  # all the cells that BE33 covers


def test_elevation_in_etrs89_with_nan_as_nodata(case, reference):
    regions_as_simus(case, reference, "BE33")
    simus = case.run(f"[soil.elevation_m]\npath = '{reference}/geo/soil/aachen/elevation.tif'")
    assert_allclose(simus.elevation_m, 426.888, rtol=5e-3)
