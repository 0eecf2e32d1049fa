"""Forms of SimUs, and the rules for their region, weather cell and baseline."""

import shutil

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from affine import Affine
from numpy.testing import assert_allclose
from pyproj import Geod, Transformer

from soc_pipeline.app.steps.geo import STEPS
from soc_pipeline.core.errors import InputError

from .conftest import X0, Y0, Case, box_km

REGIONS = '[regions]\npath = "regions.gpkg"\n'
IDS = np.array([[7, 7, 9], [7, 0, 9], [9, 7, 7]])


def lon_lat(x_km, y_km):
    return Transformer.from_crs(3035, 4326, always_xy=True).transform(
        X0 + np.array(x_km) * 1000, Y0 + np.array(y_km) * 1000
    )


@pytest.fixture(scope="module")
def regions_file(tmp_path_factory):
    case = Case(tmp_path_factory.mktemp("regions"))
    shapes = [box_km(0, 0, 10, 10), box_km(10, 0, 20, 10), box_km(20, 0, 30, 10)]
    case.vector("regions.gpkg", shapes, NUTS_ID=["DE11", "DE12", "NO02"], ZONE=["wet/cold", "dry", "dry"])
    return case.folder / "regions.gpkg"


@pytest.fixture(autouse=True)
def three_regions(case, regions_file):
    shutil.copy(regions_file, case.folder)


def write_form(case, form):
    """The SimUs of `IDS` in this form; returns the settings."""
    row, col = np.nonzero(IDS)
    ids, x_km, y_km = IDS[row, col], col + 0.5, 2.5 - row
    cells = [box_km(x - 0.5, y - 0.5, x + 0.5, y + 0.5) for x, y in zip(x_km, y_km, strict=True)]
    if form == "ids.tif":
        case.raster(form, IDS, dtype="int32")
    elif form == "south_up.tif":
        case.raster(form, np.where(IDS, IDS, np.nan)[::-1], transform=Affine(1000, 0, X0, 0, 1000, Y0))
    elif form == "points.shp":
        case.vector(form, shapely.centroid(cells), SimUID=ids)
    elif form == "points.csv":
        lon, lat = lon_lat(x_km, y_km)
        pd.DataFrame({"SimUID": ids, "Longitude": lon, "Latitude": lat}).to_csv(case.folder / form)
    else:
        crs = {"cells.shp": 3857, "cells.geojson": 4326, "cells.parquet": 32632}[form]
        case.vector(form, [*cells, cells[0]], crs, simu_id=[*ids, ids[0]])
    return f'[simus]\npath = "{form}"\n' + "cell_size_m = 1000\n" * form.startswith("points")


@pytest.mark.parametrize(
    "form",
    ["ids.tif", "south_up.tif", "points.shp", "points.csv", "cells.shp", "cells.geojson", "cells.parquet"],
)
def test_every_form_gives_the_same_simus(case, form):
    clay = np.random.default_rng(0).uniform(5, 50, (6, 6))
    case.raster("clay.tif", clay, 500)
    study = case.study(write_form(case, form) + REGIONS + '[soil]\nclay_pct = { path = "clay.tif" }')
    simus = case.run_study(study)
    fine = np.kron(IDS, np.ones((2, 2)))
    assert simus.region.to_dict() == {7: "DE11", 9: "DE11"}
    assert_allclose(simus.area_ha, [500, 300], rtol=1e-6)
    assert_allclose(simus.clay_pct, [clay[fine == 7].mean(), clay[fine == 9].mean()], rtol=1e-5)
    assert case.locate(*lon_lat([0.2, 0.2, 1.5], [2.8, 0.2, 1.5])) == [7, 9, pd.NA]
    assert case.locate(simus.lon, simus.lat) == [7, 9]


def test_an_id_raster_and_its_points_lie_at_the_same_place(case):
    of_raster, of_points = (case.run(write_form(case, form)) for form in ("ids.tif", "points.shp"))
    assert_allclose(of_raster[["lon", "lat"]], of_points[["lon", "lat"]], atol=1e-6)


def test_area_in_degrees_equals_the_geodesic_area(case):
    shape = shapely.box(20, 60, 24, 66)
    frame = gpd.GeoDataFrame({"simu_id": [1], "area_ha": [24.0]}, geometry=[shape], crs=4326)
    frame.to_file(case.folder / "simus.gpkg")
    true_m2, _ = Geod(ellps="GRS80").geometry_area_perimeter(shape.segmentize(0.01))
    assert_allclose(case.run().area_ha, true_m2 / 1e4, rtol=1e-6)
    assert case.named("not their true area") == [1]


def test_a_twisted_polygon_is_repaired_and_an_overlap_named(case):
    bow_tie = shapely.Polygon(np.array([(0, 0), (2000, 2000), (2000, 0), (0, 2000)]) + np.array([X0, Y0]))
    case.simus(bow_tie, box_km(5, 5, 7, 7), box_km(5, 5, 7, 7))
    assert case.run().area_ha.tolist() == [200, 400, 400]
    assert case.named("overlap another") == [2, 3]


def test_rows_of_one_simu_are_merged_by_area(case):
    columns = {"cropland_ha": [50.0, 100.0], "ksat": [10.0, 30.0], "cluster": ["a", "b"]}
    case.simus(box_km(0, 0, 1, 1), box_km(1, 0, 4, 1), simu_id=[5, 5], **columns)
    simus = case.run('[simus]\npath = "simus.gpkg"\nlabels = ["cluster"]\nnumbers = ["ksat"]')
    assert simus.loc[5, ["area_ha", *columns]].tolist() == [400, 150, 25, "b"]
    assert case.named("differ in cluster") == [5]


def test_attributes_join_an_id_raster_and_strays_are_named(case):
    (case.folder / "more.csv").write_text("unit;crop_km2\n7;2,5\n8;1\n")
    simus = case.run(f"""{write_form(case, "ids.tif")}attributes = "more.csv"
        columns = {{ simu_id = "unit", cropland_ha = {{ name = "crop_km2", unit = "km2" }} }}""")
    assert simus.cropland_ha.to_dict() == {7: 250, 9: 0}
    assert case.named("no row in more.csv") == case.named("empty cropland_ha") == [9]
    assert case.named("no place") == [8]


def test_a_point_takes_the_pixel_under_it(case):
    case.raster("clay.tif", [[10, 40]])
    (case.folder / "s.csv").write_text(f"simu_id,x,y,area_ha\n1,{X0 + 1010},{Y0 + 500},314\n")
    study = case.study('[simus]\npath = "s.csv"\ncrs = 3035\n[soil]\nclay_pct = { path = "clay.tif" }')
    assert case.run_study(study).loc[1, ["area_ha", "cropland_ha", "clay_pct"]].tolist() == [314, 314, 40]
    case.named("taken as cropland")
    assert case.locate(*lon_lat([2.3, 2.6, np.nan], [0.5, 0.5, 0.5])) == [1, pd.NA, pd.NA]


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        ("simu_id,lon,lat\n1,5.6,50.05", "", "no column 'area_ha'"),
        ("simu_id,lon,lat,area_ha\n1,5.6,50.05,", "", "area_ha is empty for SimU 1"),
        ("simu_id,lon,lat,area_ha\n1,5.6,50.05,9\n1,5.7,50.05,9", "", "cell_size_m"),
        ("simu_id,lon,lat\n1,5.6,50.05\n2,5.6,50.05", "cell_size_m = 1000", "one point has several rows"),
        ("simu_id,lon,lat\n1,5.6,50.05\n1,5.6,50.051", "cell_size_m = 1000", "111 m apart"),
        ("simu_id,lon,lat,area_ha\n1,50.05,5.6,9", "", "order of the axes"),
        ("simu_id,x,y,area_ha\n1,4000500,3000500,9", "", "simus.crs"),
        ("simu_id,x,y,area_ha\n1,5.6,50.05,9", "crs = 3035", "do not fit the CRS"),
        ("simu_id,region,area_ha\n1,DE11,44000000", "", "4,400 times the area of DE11"),
        ("simu_id,region,area_ha,ksat\n1,DE11,9,-999", 'numbers = ["ksat"]', "simus.missing"),
        ("simu_id,lon,area_ha\n1,5.6,9", "", "both lon and lat"),
        ("simu_id,region,area_ha,cropland_ha\n1,DE11,9,900", "", "covers only 9 ha"),
        ("simu_id,region,area_ha\n1,DE11,9\n2,de11,9", "", "letter case"),
        ("simu_id,region,area_ha\n1,DE11,9", 'labels = ["Region"]', "is taken"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(case, rows, settings, message):
    (case.folder / "s.csv").write_text(rows)
    with pytest.raises(InputError, match=message):
        case.run(f'{REGIONS}[simus]\npath = "s.csv"\n{settings}')


def test_a_shapefile_depends_on_its_sidecars(case):
    text = write_form(case, "cells.shp")
    assert {".dbf", ".prj", ".shx"} < {file.suffix for file in STEPS[0].sources(case.study(text))["simus"]}
    (case.folder / "cells.prj").unlink()
    with pytest.raises(InputError, match=r"simus\.crs"):
        case.run(text)
    assert_allclose(case.run(text + 'crs = "EPSG:3857"').area_ha, [500, 300], rtol=1e-6)
    (case.folder / "cells.shx").unlink()
    with pytest.raises(InputError, match="sidecar"):
        case.run(text)


def test_region_is_the_largest_share_then_the_nearest(case):
    # The first has its centroid in DE12, but most of its area in DE11.
    split = shapely.union(box_km(8, 0, 10, 3), box_km(18, 0, 20, 2))
    case.simus(split, box_km(25, 12, 26, 13), box_km(25, 50, 26, 51), box_km(10, 5, 11, 6))
    assert case.run(REGIONS).region.fillna("").tolist() == ["DE11", "NO02", "", "DE12"]
    assert [case.named(words) for words in ("cross a border", "just outside", "in no region")] == [
        [1],
        [2],
        [3],
    ]


@pytest.mark.parametrize(
    ("setting", "regions", "countries", "areas_km2"),
    [
        ("", ["DE11", "DE12", "NO02"], ["DE", "DE", "NO"], [100, 100, 100]),
        ('by = "country"', ["DE", "DE", "NO"], ["DE", "DE", "NO"], [200, 100]),
        ('by = "simu"', ["1", "2", "3"], ["DE", "DE", "NO"], [1, 1, 1]),
        ('columns = { region = "zone" }', ["wet/cold", "dry", "dry"], ["wet/cold", "dry", "dry"], [200, 100]),
    ],
)
def test_zonings(case, setting, regions, countries, areas_km2):
    case.simus(*(box_km(x, 1, x + 1, 2) for x in (1, 11, 21)))
    simus = case.run(REGIONS + setting)
    assert (simus.region.tolist(), simus.country.tolist()) == (regions, countries)
    outlines = gpd.GeoSeries.from_wkb(case.table("regions").wkb, crs=4326)
    assert_allclose(outlines.to_crs(3035).area / 1e6, areas_km2, rtol=1e-3)


def test_codes_of_another_edition_are_kept_and_named(case):
    case.simus(box_km(1, 1, 2, 2), box_km(11, 1, 12, 2), region=["FR24", None])
    simus = case.run(REGIONS)
    assert (simus.region.tolist(), simus.country.tolist()) == (["FR24", "DE12"], ["FR", "DE"])
    assert case.named("FR24 are not in the boundary file") == [1]
    assert case.table("regions").wkb.isna().tolist() == [False, True]


def test_own_zones_win_over_a_nuts_column_and_are_no_nuts_levels(case):
    case.vector("regions.gpkg", [box_km(0, 0, 10, 10), box_km(10, 0, 20, 10)], region=["AZ1", "AZ12"])
    case.simus(box_km(1, 1, 2, 2), box_km(11, 1, 12, 2), region=["DE11", "DE11"])
    assert case.run(REGIONS).region.tolist() == ["AZ1", "AZ12"]
    case.named("another zoning")


def test_an_old_shapefile_in_latin_1(case):
    gpd.GeoDataFrame({"region": ["Île"]}, geometry=[box_km(0, 0, 9, 9)], crs=3035).to_file(
        case.folder / "old.shp", encoding="cp1252"
    )
    (case.folder / "old.cpg").unlink()
    case.simus(box_km(1, 1, 2, 2))
    assert case.run('[regions]\npath = "old.shp"').region[1] == "Île"


def test_a_feature_of_several_points_is_refused(case):
    case.simus(shapely.MultiPoint([(X0, Y0), (X0 + 1000, Y0)]))
    with pytest.raises(InputError, match="several points"):
        case.run('[simus]\npath = "simus.gpkg"\ncell_size_m = 1000')


def test_overlapping_zones_are_refused(case):
    case.vector("regions.gpkg", [box_km(0, 0, 9, 9), box_km(0, 0, 5, 5)], region=["all", "part"])
    case.simus(box_km(1, 1, 2, 2))
    with pytest.raises(InputError, match="all, part overlap"):
        case.run(REGIONS)


def test_baseline_comes_from_the_column_then_region_country_and_default(case):
    case.simus(*(box_km(x, 1, x + 1, 2) for x in (1, 3, 11, 21)), baseline=["own", None, None, None])
    top = 'baseline = { DE11 = "a", DE = "b", default = "c" }\nexclude_regions = ["NO02"]'
    assert case.run(REGIONS, top).baseline.tolist() == ["own", "a", "b", "c"]
    assert case.named("excludes NO02, with 100 ha") == [4]
    with pytest.raises(InputError, match=r"(?s)exclude_regions.*DE99.*baseline.*GR"):
        case.run(REGIONS, 'baseline = { GR = "a" }\nexclude_regions = ["DE99"]')


def test_weather_is_the_own_cell_then_a_near_one_and_never_a_far_one(case):
    months = "".join(f"{cell},2000,{month},9,50\n" for cell in (98097, 86080) for month in range(1, 13))
    (case.folder / "w.csv").write_text("weather_cell,year,month,tmean_c,prcp_mm\n" + months)
    text = '[weather]\npath = "w.csv"\ngrid = "cgms25"'
    shapes = [box_km(x, 1, x + 1, 2) for x in (1, 30, 200)]  # cell 98097 spans x = 0 to 25
    case.simus(*shapes)
    assert case.run(text).weather_cell.fillna(0).tolist() == [98097, 98097, 0]
    assert (case.named("got the nearest"), case.named("no weather within")) == ([2], [3])
    case.simus(*shapes, weather_cell=[86080] * 3)
    with pytest.raises(InputError, match="another grid"):
        case.run(text)


@pytest.mark.filterwarnings("ignore:Column names longer", "ignore:Normalized/laundered")
def test_a_shapefile_keeps_the_columns_whose_names_it_cuts(case):
    parts = [box_km(0, 0, 1, 1), box_km(2, 0, 3, 1)]
    case.vector("simus.shp", parts, simu_id=[1, 1], cropland_ha=30.0, soc0_t_c_ha=[40.0, 60.0])
    simus = case.run('[simus]\npath = "simus.shp"')
    assert simus.loc[1, ["cropland_ha", "soc0_t_c_ha"]].tolist() == [60, 50]
    assert case.named("several polygon rows") == [1]


def test_weather_without_places_serves_simus_that_name_their_cell(case):
    (case.folder / "w.csv").write_text("weather_cell,year,month,tmean_c\n7,2000,1,3.5\n")
    case.simus(box_km(0, 0, 1, 1), weather_cell=[7])
    assert case.run('[weather]\npath = "w.csv"').weather_cell[1] == 7
    case.simus(box_km(0, 0, 1, 1))
    with pytest.raises(InputError, match="nothing says where cell 7 lies"):
        case.run('[weather]\npath = "w.csv"')
