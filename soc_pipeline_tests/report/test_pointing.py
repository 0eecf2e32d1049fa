"""What a map says of the point under the pointer, on Europe's real regions."""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from soc_pipeline.lake.notes import NOTES
from soc_pipeline.outputs.report.page import make_report
from soc_pipeline.outputs.report.results import Results
from soc_pipeline.outputs.report.settings import ReportSettings
from soc_pipeline_tests.report.conftest import figure, unfold


def test_the_pointer_finds_the_region_that_it_is_in(reference, read, tmp_path):
    nuts = gpd.read_file(reference / "geo/nuts/NUTS_RG_20M_2021_4326_LEVL_2.geojson")
    tables = {
        "regions": pd.DataFrame(
            {"region": nuts.NUTS_ID, "name": nuts.NAME_LATN, "wkb": nuts.geometry.to_wkb()}
        ),
        "simus": pd.DataFrame(
            {"simu_id": nuts.index, "region": nuts.NUTS_ID, "cropland_ha": 1e3 + nuts.index}
        ),
    }
    tables["simus"][["lon", "lat"]] = np.nan
    for name, rows in tables.items():
        rows.to_parquet(tmp_path / name)
    files = {name: [tmp_path / name] for name in tables}
    study = ReportSettings(synthetic=False, soc_depth_cm=30, is_built_in=False)
    report = make_report(study, files, NOTES.arrow.empty_table())
    (tmp_path / "report").mkdir()
    (tmp_path / "report/index.html").write_text(report.html, encoding="utf-8")
    page = read(tmp_path)
    unfold(page, "#inputs")
    cropland = figure(page, "Cropland")
    cropland.scroll_into_view_if_needed()

    atlas = Results(study, files).overview.atlas
    assert cropland.locator('circle[data-region="MT00"]').count() == 1  # too small for its outline to show
    shapes = {
        code: shapely.build_area(shapely.MultiLineString([np.reshape(ring, (-1, 2)) for ring in place.rings]))
        for code, place in atlas.regions.items()
        if not place.dot
    }
    inside = {code: shape.buffer(-2) for code, shape in shapes.items()}  # a pixel from the border
    dots = shapely.multipoints([(place.x, place.y) for place in atlas.regions.values() if place.dot])
    points = shapely.points(np.random.default_rng(0).uniform(0, 1000, (4000, 2)))
    points = points[shapely.distance(points, dots) > 9]
    found, region = shapely.STRtree(list(inside.values())).query(points, "within")
    expected = [list(inside)[at] for at in region] + ["DE40"]
    places = [
        *shapely.get_coordinates(points[found]),
        shapely.get_coordinates(inside["DE40"].point_on_surface())[0],
    ]
    on_screen = cropland.locator("path[data-region]").first.evaluate(
        "(path, all) => all.map((xy) => new DOMPoint(...xy).matrixTransform(path.getScreenCTM()).toJSON())",
        [[x, atlas.height - y] for x, y in places],
    )
    under = page.evaluate(
        "(all) => all.map(({ x, y }) => document.elementFromPoint(x, y).dataset.region)", on_screen
    )
    assert len(expected) > 500 and under == expected

    page.mouse.move(on_screen[-1]["x"], on_screen[-1]["y"])
    assert page.inner_text("#tooltip").startswith("DE40 Brandenburg\n") and "thousand ha" in page.inner_text(
        "#tooltip"
    )
