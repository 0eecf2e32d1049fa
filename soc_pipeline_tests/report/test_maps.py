import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely

from soc_pipeline.outlook.tables import TOTAL_SOC
from soc_pipeline.outputs.report import baseline, wording
from soc_pipeline.outputs.report.atlas import build_atlas
from soc_pipeline.outputs.report.blocks import Field, Listing
from soc_pipeline.outputs.report.maps import UNCHANGED, change_map, level_map, practice_map

NO_SIMUS = pd.DataFrame({"simu_id": [], "region": [], "lon": [], "lat": []})


def atlas_of(codes, shapes):
    regions = pd.DataFrame({"region": codes, "wkb": shapely.to_wkb(shapes)})
    return build_atlas(regions, NO_SIMUS, dict(zip(codes, codes, strict=True)))


def area(place):
    rings = [shapely.Polygon(np.reshape(ring, (-1, 2))) for ring in place.rings]
    return sum(ring.area if ring.exterior.is_ccw else -ring.area for ring in rings)


def test_equal_areas_are_drawn_equal_however_far_north():
    # On a sphere, a band's area is proportional to the difference of its latitudes' sines.
    top = np.degrees(np.arcsin(np.sin(np.radians(60)) + np.sin(np.radians(44)) - np.sin(np.radians(40))))
    boxes = shapely.segmentize([shapely.box(10, 40, 20, 44), shapely.box(10, 60, 20, top)], 0.1)
    atlas = atlas_of(["south", "north"], boxes)
    assert area(atlas.regions["north"]) == pytest.approx(area(atlas.regions["south"]), rel=0.02)


def test_overseas_regions_go_to_insets(reference):
    nuts = gpd.read_file(reference / "geo/nuts/NUTS_RG_20M_2021_4326_LEVL_2.geojson")
    atlas = atlas_of(nuts.NUTS_ID.tolist(), nuts.geometry.to_numpy())
    main_width = min(inset.x for inset in atlas.insets)
    apart = {code for code, place in atlas.regions.items() if place.x >= main_width}
    assert apart - {"NO0B"} == {"ES70", "PT20", "PT30", "FRY1", "FRY2", "FRY3", "FRY4", "FRY5"}
    assert atlas.regions["FI1D"].y - atlas.regions["EL43"].y > 0.7 * atlas.height
    assert atlas.regions["MT00"].dot and not atlas.regions["ES41"].dot


def test_a_zone_without_a_boundary_is_a_dot_among_its_simus():
    simus = pd.DataFrame(
        {"simu_id": range(4), "region": list("aaab"), "lon": [9, 10, 11, 10], "lat": [50] * 3 + [45]}
    )
    atlas = build_atlas(pd.DataFrame({"region": ["a", "b"], "wkb": None}), simus, {"a": "A", "b": "B"})
    for zone, simu in (("a", "1"), ("b", "3")):
        dot, middle = atlas.regions[zone], atlas.simus[simu]
        assert dot.dot and (dot.x, dot.y) == (middle.x, middle.y)


def test_a_diverging_scale_turns_at_zero():
    plot = change_map({"": pd.Series({"a": -0.01, "b": 0.01, "c": 7, "d": np.nan})}, "%")
    middle = len(plot.colours) // 2
    assert plot.breaks[middle] == "0"
    positions = {place: position for place, (position, _) in plot.panels[0].classes.items()}
    assert positions == {"a": middle - 1, "b": middle, "c": 2 * middle - 1}


@pytest.mark.parametrize("others", [[3.0, -1.0], [2.0, 5.0], [0.0, 0.0]])
def test_no_change_is_drawn_as_neither_gain_nor_loss(others):
    plot = change_map({"": pd.Series([0.0, *others], list("abc"))}, "t C/ha")
    position, words = plot.panels[0].classes["a"]
    assert (plot.colours[position], words, plot.labels) == (UNCHANGED, "No change", ["No change"])


def test_maps_that_share_a_scale_have_the_same_one():
    """Its ends leave out the outer values of all the maps together, whichever is drawn."""
    small, large = pd.Series(np.linspace(0, 1, 200)), pd.Series([50.0, 60.0, 70.0])
    first, second = (change_map({"": own}, "t", like=[small, large]) for own in (small, large))
    assert first.breaks == second.breaks and first.colours == second.colours


def test_round_millions_are_written_in_words_and_exact_ones_stay():
    assert wording.typeset("from -53,500,000 to 1,200,000,000 t, of 1,234,567 or 900,000") == (
        f"from {wording.MINUS}53.5 million to 1.20 billion t, of 1,234,567 or 900,000"
    )
    assert wording.typeset("Their 30,802,877 ha of arable land") == "Their 30.8 million ha of arable land"


def test_signs_are_written_one_way_and_names_stay_as_typed():
    typed = "Scenario 'CO2e -5' emits -3 t CO2e (-4 to -1) of N2O in 2021-2050."
    minus = wording.MINUS
    assert wording.typeset(typed) == (
        f"Scenario 'CO2e -5' emits {minus}3 t CO₂e ({minus}4 to {minus}1) of N₂O in 2021\N{EN DASH}2050."
    )


@pytest.mark.parametrize("values", [[0, 0], [55.5], [1e-3, 2e-3], [3, 8, 400], [*range(99), 1e6]])
def test_each_value_lies_between_the_labels_of_its_colour(values):
    plot = level_map({"": pd.Series(values, dtype=float)}, "t")
    for index, (position, _) in plot.panels[0].classes.items():
        low, high = (text.replace(",", "").replace(wording.MINUS, "-") for text in plot.breaks[position:][:2])
        assert low.startswith("≤") or float(low) <= values[int(index)]
        assert high.startswith("≥") or values[int(index)] <= float(high)


def test_rare_practices_share_a_colour_but_keep_their_names():
    names = [f"s{index}" for index in range(12)]
    plot = practice_map(pd.Series([*names, None]), names, "regions")
    shown = [(plot.labels[position], words) for position, words in plot.panels[0].classes.values()]
    assert [words for _, words in shown] == [*names, "No change"]
    assert all(key in (words, "Other") for key, words in shown)
    assert len(set(plot.colours)) == len(plot.colours)


def test_the_past_that_climates_share_is_drawn_once():
    years = pd.DataFrame({"climate": ["hot"] * 3 + ["mild"] * 3, "year": [2019, 2020, 2021] * 2})
    columns = ["soc_t_c_ha", "change_t_c_ha_yr", TOTAL_SOC.format("q05"), TOTAL_SOC.format("q95")]
    years = years.assign(place="A", extrapolated=False, **dict.fromkeys(columns, (5.0, 6, 4, 5, 6, 7)))
    chart = next(baseline.trends(years, "region")).plot
    lines = {trace["name"]: chart.views["A"][trace["y"]] for trace in chart.traces if trace["showlegend"]}
    assert lines == {"shared past": [5, 6, None], "hot": [None, 6, 4], "mild": [None, 6, 7]}


def test_a_table_leaves_out_empty_columns_and_intervals_without_width():
    frame = pd.DataFrame({"gain": [0, 2, np.nan], "low": [0, 1, 0], "high": [0, 3, 1], "cost": np.nan})
    fields = (Field("gain", "Gain", interval=("low", "high")), Field("cost", "Cost"))
    rows = Listing("A table", frame, fields).rows()
    assert [(cell.text, cell.below) for (cell,) in rows] == [
        ("0", ""),
        ("2.00", "1.00 to 3.00"),
        (wording.MISSING, ""),
    ]


def test_rounding_hides_no_difference():
    assert wording.amount(999_700, "t") == "1.00 million t"
    assert [wording.number(stock) for stock in (56.98, 56.6, 99.97, 0.05)] == [
        "57.0",
        "56.6",
        "100",
        "0.0500",
    ]
    assert [wording.exact(stated) for stated in (1_234_567.0, 100 * 0.975, 30.0)] == [
        "1,234,567",
        "97.5",
        "30",
    ]
    assert wording.percent(0.998) == "over 99 %"
    assert wording.number(-1e-9) == "0"
