from functools import cache

import pandas as pd
import pytest

from soc_pipeline import open_lake
from soc_pipeline.app.building import build
from soc_pipeline.app.demo.generate import write_demo
from soc_pipeline.app.study import load_study

ODD_NAMES = {
    "N50_R00": "=SUM(A1)",
    "N50_R30": 'it\'s "50" %N%; $exit',
    "N50_R60": "Düngung, " + "lang " * 15 + "1",
    "N50_R90": "Düngung, " + "lang " * 15 + "2",
    "N100_R00": "Mulch",
    "N100_R30": "mulch",
}


def write_uneven_study(folder):
    """Three regions that differ in their years, scenarios and harvests, with a third of the runs missing."""
    path = write_demo(folder, regions=3, simus_per_region=9, seed=3)
    runs = pd.read_parquet(folder / "hypercube.parquet")
    position = pd.factorize(runs.simu, sort=True)[0]
    region = position // 9
    runs.loc[region == 0, ["residue_removed_t_dm_ha", "yield_t_dm_ha"]] = float("nan")
    dropped = (region == 1) & ((runs.scenario == "N250_R90") | (runs.year > 2015))
    dropped |= ((region == 2) & (runs.year < 1985)) | (position % 3 == 0)
    runs = runs.assign(scenario=runs.scenario.astype(str).replace(ODD_NAMES))
    runs[~dropped].to_parquet(folder / "hypercube.parquet")
    path.write_text(path.read_text().split("[[policies]]")[0])
    return path


@pytest.fixture(scope="session")
def uneven(tmp_path_factory):
    return _built_uneven(tmp_path_factory.getbasetemp() / "uneven")


@cache  # pytest would build it again for each folder of tests that imports the fixture
def _built_uneven(folder):
    study = load_study(write_uneven_study(folder / "study"))
    assert not build(study, folder / "lake", workers=1, until="summary")
    return study, open_lake(folder / "lake")
