"""Where cropping systems are kept apart, a row has two ids, and each result must go by the right one."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

from soc_pipeline import open_lake, simulate
from soc_pipeline.app.building import build
from soc_pipeline.app.demo.generate import write_demo
from soc_pipeline.app.exporting import export_lake
from soc_pipeline.app.study import load_study
from soc_pipeline_tests.export.conftest import read_layer, with_export


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Four SimUs, each with a rainfed system and an irrigated one that has twice the carbon."""
    folder = tmp_path_factory.mktemp("systems")
    path = write_demo(folder, regions=1, simus_per_region=4)
    runs = pd.read_parquet(folder / "hypercube.parquet").assign(irrigation="rf")
    irrigated = runs.assign(irrigation="ir", soc_0_30_t_ha=2 * runs.soc_0_30_t_ha)
    pd.concat([runs, irrigated]).to_parquet(folder / "hypercube.parquet")
    (folder / "systems.csv").write_text("irrigation,share\nrf,0.75\nir,0.25\n")
    text = path.read_text().split("[[policies]]")[0]
    path.write_text(text.replace("[epic]\n", '[epic]\nsystems = { path = "systems.csv" }\n'))
    study = load_study(path)
    assert not build(study, folder / "lake", workers=1, until="summary")
    return study, open_lake(folder / "lake")


def test_the_generator_draws_each_systems_own_paths(built):
    _, lake = built
    expected = lake.sql("from projections where scenario = 'NBAU_R60' and response = 'soc' and year = 2010")
    expected = expected[expected.simu_id == expected.simu_id.max()].set_index("unit_id")["mean"]
    simu_id = expected.index[0] // 1000
    rows = pd.concat(simulate(lake, simu_ids=[simu_id], first_year=2010, last_year=2010).frames())
    assert set(rows.simu_id) == {simu_id} and rows.system.nunique() == 2
    assert_allclose(rows.groupby("unit_id").soc_t_c_ha.mean(), expected.sort_index(), rtol=0.01)

    totals = pd.concat(simulate(lake, last_year=2010).totals()).query("year == 2010")
    overall = lake.sql("from baseline_years where level = 'overall' and year = 2010")
    assert totals.soc_t_c.mean() == pytest.approx(overall.soc_t_c[0], rel=0.01)


def test_the_literature_check_weighs_each_system_by_its_cropland(built):
    _, lake = built
    straw = lake.sql("from literature_check where practice = 'straw'").iloc[0]
    by_hand = lake.sql(
        """select sum(cropland_ha * (a.soc_t_c_ha - b.soc_t_c_ha)) / sum(cropland_ha) / 20
        from hypercube a join hypercube b using (unit_id, year) join simus using (unit_id)
        where year = 1999 and a.scenario = ? and b.scenario = ?""",
        straw.comparison.split(" against "),
    )
    assert straw.modelled_t_c_ha_yr == pytest.approx(by_hand.iloc[0, 0])


def test_an_export_names_each_system_by_its_simu_and_labels(built, tmp_path):
    study, lake = built
    export_lake(with_export(study, first_year=1980, step_years=20, steps=1), lake, tmp_path, ["gpkg"])
    rows = read_layer(tmp_path, "responses").rename(columns={"unit": "simu_id", "practice": "scenario"})
    both = rows.merge(lake.sql("from projections where response = 'effect' and year = 1999"))
    assert len(both) == len(rows) == 4 * 2 * 16
    assert_allclose(both.soc_gain_t_c_ha, both["mean"], atol=1e-9)
