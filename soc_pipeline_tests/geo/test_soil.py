"""Units, depths, presets and the derived stock."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from soc_pipeline.app.building import check
from soc_pipeline.app.steps.geo import STEPS
from soc_pipeline.app.study import load_study
from soc_pipeline.core.errors import InputError

from .conftest import box_km


@pytest.fixture(autouse=True)
def two_pixel_simu(case):
    case.simus(box_km(0, 0, 2, 1))


def layers(case, name, values_by_depth):
    entries = []
    for index, (depth, values) in enumerate(values_by_depth.items()):
        case.raster(f"{name}{index}.tif", np.broadcast_to(values, (1, 2)))
        span = (
            "top_cm = {}, bottom_cm = {}".format(*depth)
            if isinstance(depth, tuple)
            else f"depth_cm = {depth}"
        )
        entries.append(f'{{ path = "{name}{index}.tif", {span} }}')
    return f"[soil.{name}]\nlayers = [{', '.join(entries)}]\n"


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("clay_pct", {(20, 60): 40, (0, 20): 10, (60, 100): 90}, 20),
        ("clay_pct", {0: 10, 10: 20, 50: 60}, 25),  # a straight line from 10 to 40
        ("soc0_t_c_ha", {(0, 10): 25, (10, 30): 35, (30, 60): 20}, 60),
        ("awc_mm", {(0, 30): 50, (30, 100): 90}, 140),
    ],
)
def test_contents_are_averaged_over_depth_and_amounts_summed(case, name, values, expected):
    assert_allclose(case.run(layers(case, name, values))[name], expected)


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("clay_pct", {(0, 20): 10, (15, 30): 10}, "overlap at 15 cm"),
        ("clay_pct", {(30, 60): 10}, "span nothing"),
        ("soc0_t_c_ha", {(0, 20): 40}, "do not add up to 0-30 cm"),
        ("soc0_t_c_ha", {(0, 100): 90}, "do not add up to 0-30 cm"),
    ],
)
def test_layers_that_cannot_give_the_depth_are_refused(case, name, values, message):
    with pytest.raises(InputError, match=message):
        case.run(layers(case, name, values))


def test_stock_is_derived_pixel_by_pixel_and_layer_by_layer(case):
    text = layers(case, "oc_pct", {(0, 10): [2, 40], (10, 30): [1, 40]})
    text += layers(case, "bulk_density_g_cm3", {(0, 20): [1.2, 0.2], (20, 40): [1.5, 0.2]})
    mineral, peat = 2 * 1.2 * 10 + 1 * 1.2 * 10 + 1 * 1.5 * 10, 40 * 0.2 * 30
    assert_allclose(case.run(text).soc0_t_c_ha, (mineral + peat) / 2, rtol=1e-6)
    case.named("with no stones")
    stony = text + layers(case, "stones_pct", {(0, 30): [20, 0]})
    assert_allclose(case.run(stony).soc0_t_c_ha, (0.8 * mineral + peat) / 2, rtol=1e-6)
    case.simus(box_km(0, 0, 2, 1), stones_pct=[10.0])
    assert_allclose(case.run(text).soc0_t_c_ha, 0.9 * (mineral + peat) / 2, rtol=1e-6)
    case.simus(box_km(0, 0, 2, 1), soc0_t_c_ha=[70.0])
    assert case.run(text).soc0_t_c_ha[1] == 70


def test_no_stock_is_derived_from_part_of_its_depth(case):
    text = layers(case, "oc_pct", {(0, 20): 2}) + layers(case, "bulk_density_g_cm3", {(0, 30): 1.25})
    with pytest.raises(InputError, match="do not span 0-30 cm"):
        case.run(text)
    assert case.run("[soil]\nsoc_depth_cm = 20\n" + text).soc0_t_c_ha[1] == 50


def test_stock_and_concentration_follow_from_each_other_in_columns(case):
    rest = {"bulk_density_g_cm3": [1.25], "stones_pct": [20.0]}
    case.simus(box_km(0, 0, 2, 1), oc_pct=[2.0], **rest)
    assert_allclose(case.run().soc0_t_c_ha, 60)
    case.simus(box_km(0, 0, 2, 1), soc0_t_c_ha=[60.0], **rest)
    assert_allclose(case.run().oc_pct, 2)


def test_scale_offset_band_crs_and_nodata(case):
    case.raster("scaled.tif", [[100, 300]], dtype="int16", scale=(0.1, 5))
    case.raster("bare.tif", [[[1, 1]], [[65, -9999]]], dtype="int16", crs=None)
    simus = case.run("""[soil]
        clay_pct = { path = "scaled.tif" }
        sand_pct = { path = "scaled.tif", scale = 1, offset = 0, unit = "g/kg" }
        ph = { path = "bare.tif", band = 2, crs = 3035, nodata = -9999, scale = 0.1 }
        other."k'sat" = { path = "scaled.tif", unit = "mm/day" }""")
    assert simus.loc[1, ["clay_pct", "sand_pct", "ph", "k'sat"]].tolist() == [25, 20, 6.5, 25]


def test_every_bad_map_is_reported_in_one_pass(case):
    case.raster("bare.tif", [[20, 20]], crs=None)
    case.raster("bands.tif", [[[6, 6]], [[7, 7]]])
    case.raster("dense.tif", [[1300, 1400]])
    case.raster("coded.tif", [[80, -9999]])
    (case.folder / "text.tif").write_text("<html>Not found</html>")
    with pytest.raises(InputError) as refusal:
        case.run("""[soil]
            clay_pct = { path = "bare.tif" }
            ph = { path = "bands.tif" }
            bulk_density_g_cm3 = { path = "dense.tif" }
            depth_cm = { path = "coded.tif" }
            awc_mm = { path = "coded.tif", unit = "ha" }
            other.ksat = { path = "coded.tif" }
            elevation_m = { path = "text.tif" }""")
    assert "ksat holds -9999" in str(refusal.value)
    for words in ("clay_pct.crs", "ph.band", '"kg/m3"', "depth_cm.nodata", "awc_mm.unit", "is a web page"):
        assert words in str(refusal.value)


def test_a_map_elsewhere_or_cut_short_is_refused(case):
    text = '[soil]\nclay_pct = { path = "clay.tif" }'
    case.raster("clay.tif", [[20, 20]], crs="EPSG:32632")
    with pytest.raises(InputError, match="no valid pixel"):
        case.run(text)
    case.raster("clay.tif", np.full((200, 200), 20))
    (case.folder / "clay.tif").write_bytes((case.folder / "clay.tif").read_bytes()[:9000])
    with pytest.raises(InputError, match="cut short"):
        case.run(text)


def test_units_that_are_possible_but_unlikely_are_named(case):
    shapes = box_km(0, 0, 1, 1), box_km(1, 0, 2, 1)
    case.simus(*shapes, soc0_t_c_ha=[5.5, 6.5])
    case.run()
    case.named("median soc0_t_c_ha is 6")
    case.simus(*shapes, clay_pct=[0.2, 0.3])
    with pytest.raises(InputError, match='unit = "fraction"'):
        case.run()


def test_soilgrids_preset(case):
    stored = {"clay": 250, "soc": 200, "bdod": 125, "cfvo": 200, "phh2o": 65}
    for name, value in stored.items():
        for depth in ("0-5", "5-15", "15-30"):
            case.raster(f"maps/{name}_{depth}cm_mean.tif", [[value, -32768]], dtype="int16")
    text = '[soil]\npreset = "soilgrids2"\npath = "maps"'
    columns = ["clay_pct", "oc_pct", "bulk_density_g_cm3", "stones_pct", "ph", "soc0_t_c_ha"]
    assert_allclose(case.run(text)[columns], [[25, 2, 1.25, 20, 6.5, 60]])
    case.raster("maps/ocs_0-30cm_mean.tif", [[55, 0]], dtype="int16")
    assert case.run(text).soc0_t_c_ha[1] == 55


def test_esdb_preset_takes_zero_as_sea_except_for_gravel_and_subsoil(case):
    case.simus(box_km(0, 0, 3, 1))
    stored = {"T_CLAY": [20, 30], "T_OC": [2, 2], "T_BD": [1.25, 1.25], "T_GRAVEL": [0, 20]}
    stored |= {"T_TAWC": [50, 50], "S_TAWC": [0, 100], "DEPTH_ROOTS": [30, 100]}
    for name, values in stored.items():
        case.raster(f"maps/STU_EU_{name}.rst", [[*values, 0]], driver="RST", crs=None)
        header = case.folder / f"maps/STU_EU_{name}.rdc"
        header.write_text(header.read_text().replace("plane", "_etrs_laea"))  # a name, with no definition
    text = '[soil]\npreset = "esdb"\npath = "maps"'
    columns = ["clay_pct", "stones_pct", "awc_mm", "depth_cm", "soc0_t_c_ha"]
    assert_allclose(case.run(text)[columns], [[25, 10, 100, 65, 67.5]])
    (step,) = (step for step in STEPS if step.name == "raster_means")
    assert case.folder / "maps/STU_EU_T_OC.rdc" in step.sources(case.study(text))["soil"]


def test_zeros_in_an_untagged_carbon_map_are_gaps(case):
    case.raster("soc.tif", [[0, 60]])
    assert case.run('[soil]\nsoc0_t_c_ha = { path = "soc.tif" }').soc0_t_c_ha[1] == 60
    assert case.named("zeros were taken as no data") == []


def test_tenfold_slips_in_carbon_are_refused_and_peat_is_not(case):
    shapes = [box_km(x, 0, x + 1, 1) for x in range(20)]
    case.simus(*shapes, soc0_t_c_ha=5.4)
    with pytest.raises(InputError, match='unit = "kg/m2"'):
        case.run()
    case.simus(*shapes, oc_pct=15.0, bulk_density_g_cm3=1.3)
    with pytest.raises(InputError, match='unit = "g/kg"'):
        case.run()
    case.simus(*shapes, oc_pct=45.0, bulk_density_g_cm3=0.3)
    assert_allclose(case.run().soc0_t_c_ha, 405)


def test_maps_without_simus_are_named_as_unread(tmp_path):
    (tmp_path / "study.toml").write_text('name = "maps"\n[soil]\nclay_pct = { path = "clay.tif" }')
    problems, notes = check(load_study(tmp_path / "study.toml"))
    assert problems == [] and "[soil] and [land_cover] are not read" in notes["message"][0].as_py()
