import tomllib

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from numpy.testing import assert_allclose

from soc_pipeline.core.errors import InputError
from soc_pipeline.core.notes import Notes
from soc_pipeline.sources.geo.footprint import Footprint
from soc_pipeline.sources.geo.ground import Ground
from soc_pipeline.sources.observations.ingest import read_observations
from soc_pipeline.sources.observations.settings import Observations, ObservationSettings
from soc_pipeline.sources.projection import LON_LAT, reproject

SIMU = shapely.box(11, 48, 12, 49)
LUCAS = 'columns = { soc_pct = { name = "OC", unit = "g/kg" } }'
HEADER = "Depth,POINTID,OC,TH_LAT,TH_LONG,SURVEY_DATE,LC0_Desc\n"
CROPLAND = "0-20 cm,1,18,48.2,11.2,14-06-18,Cropland\n0-20 cm,2,22,48.4,11.4,27-08-18,Cropland\n"


@pytest.fixture
def notes():
    return Notes()


@pytest.fixture
def observe(tmp_path, notes):
    """Reads a survey in the one SimU."""

    def read(text, settings=LUCAS, path="survey.csv", **soil):
        soil = {name: value for name, value in ({"bulk_density_g_cm3": 1.3} | soil).items() if value}
        simus = pd.DataFrame({"simu_id": [1], "region": "DE21", "area_ha": 8e5, "cropland_ha": 8e5, **soil})
        ground = Ground(np.array([1]), Footprint.of_polygons(reproject(np.array([SIMU]), LON_LAT)))
        if text:
            (tmp_path / path).write_text(text)
        section = Observations(path=path, **tomllib.loads(settings))
        return read_observations(
            [tmp_path / path], ObservationSettings(section, 30, ()), simus, ground, None, notes, {}
        )

    return read


def test_lucas_as_published(case):
    simus = gpd.GeoDataFrame(
        {"simu_id": [1], "region": "DE21", "bulk_density_g_cm3": 1.3}, geometry=[SIMU], crs=4326
    )
    simus.to_file(case.folder / "simus.gpkg")
    (case.folder / "survey.csv").write_text(HEADER + CROPLAND)
    case.run(f'[observations]\npath = "survey.csv"\n{LUCAS}')
    rows = case.table("observations")
    assert_allclose(rows[["year", "depth_cm", "soc_t_c_ha"]], [[2018, 20, 70.2], [2018, 20, 85.8]])


@pytest.mark.parametrize(
    "other",
    [
        "0-20 cm,3,710,62.5,25.5,15-06-18,Woodland",
        "0-20 cm,3,-5,62.5,25.5,,Reindeer",
        "0-20 cm,3,45,48.6,11.6,15-06-18,Grassland\n0-20 cm,4,755,48.8,11.8,15-06-18,Woodland",
        "0-20 cm,3,< LOD,48.6,11.6,15-06-18,Bareland",
        "20-30 cm,3,9,48.6,11.6,15-06-18,Cropland",
    ],
)
def test_other_samples_neither_count_nor_refuse(observe, notes, other):
    assert observe(HEADER + CROPLAND + other)["soc_t_c_ha"].mean() == pytest.approx(78)
    assert sum("Measurements are left out" in note.message for note in notes) == 1


def test_land_cover_codes_tell_orchards_from_fields(observe):
    text = "OC,TH_LAT,TH_LONG,LC1\n20,48.2,11.2,B11\n30,48.3,11.2,B82\n40,48.4,11.2,E20\n50,48.5,11.2,\n"
    rows = observe(text, f"{LUCAS}\nyear = 2015\ndepth_cm = 20")
    assert_allclose(rows[["year", "soc_t_c_ha"]], [[2015, 78]])


def test_remedies_for_unknown_covers_and_an_unnamed_column(observe):
    text = "simu_id,year,depth_cm,soc_t_c_ha,{}\n1,2018,30,60,{}\n1,2018,30,120,{}\n"
    german = text.format("land_use", "Acker", "Wiese")
    with pytest.raises(InputError, match=r"Acker, Wiese may or may not be cropland.*cropland = "):
        observe(german, "")
    assert observe(german, 'cropland = ["Acker"]')["soc_t_c_ha"].tolist() == [60]
    unnamed = text.format("Cover type", "arable", "Permanent grassland")
    with pytest.raises(InputError, match='land_cover = "Cover type"'):
        observe(unnamed, "")
    assert observe(unnamed, 'columns = { land_cover = "Cover type" }')["soc_t_c_ha"].tolist() == [60]


def test_density_comes_from_the_sample_the_simu_or_a_formula(observe):
    text = "simu_id,year,depth_cm,soc_pct,bulk_density_g_cm3\n1,2018,30,1,1.5\n1,2018,30,1,\n1,2018,30,9,\n"
    assert_allclose(observe(text, "", stones_pct=10)["soc_t_c_ha"], [45, 39 * 0.9, 270 * 0.706 * 0.9])
    assert_allclose(observe(text, "", bulk_density_g_cm3=None)["soc_t_c_ha"], [45, 30 * 1.342, 270 * 0.706])


def test_stated_precision_is_scaled_with_the_stock(observe):
    text = "simu_id,year,depth_cm,soc_t_c_ha,soc_sd_t_c_ha,soc_pct,soc_pct_sd\n"
    rows = observe(text + "1,2018,20,40,2,,\n1,2018,30,,,2,0.1\n1,2018,30,50,,,\n", "")
    assert_allclose(rows["soc_sd_t_c_ha"], [3, 3.9, float("nan")])


def test_layers_of_one_point_are_added_and_never_averaged(observe):
    text = "lon,lat,year,depth_cm,soc_t_c_ha\n" + "".join(
        f"11.5,48.5,2018,{{}},{t}\n" for t in (30, 20, 24, 9)
    )
    rows = observe(text.format("0-10", "10-20", "20-40", "40-60"), "")
    assert_allclose(rows[["depth_cm", "soc_t_c_ha"]], [[30, 62]])
    with pytest.raises(InputError, match="may be layers"):
        observe(text.format(10, 20, 40, 60), "")


@pytest.mark.parametrize("path", ["points.gpkg", "points.shp", "points.parquet"])
def test_a_vector_file_gives_what_its_table_gives(observe, case, path):
    expected = observe(HEADER + CROPLAND)
    table = pd.read_csv(case.folder / "survey.csv").rename(columns={"SURVEY_DATE": "date"})
    points = gpd.GeoDataFrame(
        table, geometry=shapely.points(table.pop("TH_LONG"), table.pop("TH_LAT")), crs=4326
    )
    points = points.to_crs(3035)
    (points.to_parquet if path.endswith("parquet") else points.to_file)(case.folder / path)
    pd.testing.assert_frame_equal(observe("", path=path), expected)


def test_one_impossible_sample_is_named_and_the_remedy_mends_it(observe):
    text = HEADER + CROPLAND + "0-20 cm,3,9999,48.6,11.6,15-06-18,Cropland"
    with pytest.raises(InputError, match=r"survey\.csv: soc_pct of sample 3 holds 9999.*missing = \[9999\]"):
        observe(text)
    assert len(observe(text, f"{LUCAS}\nmissing = [9999]")) == 2
