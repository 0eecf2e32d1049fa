import shutil
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

from soc_pipeline import open_lake
from soc_pipeline.app.building import build
from soc_pipeline.app.exporting import export_lake
from soc_pipeline.outputs.export.settings import Export
from soc_pipeline_tests.outlook.conftest import uneven  # noqa: F401 (a fixture)

KEYS = ["unit", "practice", "adoption_year", "year"]


def with_export(study, **settings):
    return study.model_copy(update={"export": Export(**settings)})


def read_layer(folder, name):
    with closing(sqlite3.connect(folder / "soc.gpkg")) as connection:
        return pd.read_sql(f"select * from {name}", connection).drop(columns="fid")


@pytest.fixture(scope="session")
def folder(uneven, tmp_path_factory):  # noqa: F811
    """The uneven study's export with the default settings and formats. Tests must not change it."""
    folder = tmp_path_factory.mktemp("an export [1]")
    export_lake(*uneven, folder, ["gams", "iamc", "gpkg"])
    return folder


@pytest.fixture
def mapped(uneven, tmp_path):  # noqa: F811
    """The uneven study and a copy of its lake, with these rows as the mapping."""

    def run(rows, **settings):
        study, lake = uneven
        rows.to_csv(tmp_path / "units.csv", index=False)
        shutil.copytree(lake.root, tmp_path / "lake", dirs_exist_ok=True)
        study = with_export(study, mapping={"path": str(tmp_path / "units.csv")}, **settings)
        assert not build(study, tmp_path / "lake", workers=1, until="ingest")
        return study, open_lake(tmp_path / "lake")

    return run
