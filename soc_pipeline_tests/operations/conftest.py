import shutil

import pandas as pd
import pytest

from soc_pipeline.app.cli import main
from soc_pipeline.app.demo.generate import write_demo
from soc_pipeline_tests.conftest import made_once
from soc_pipeline_tests.operations.project import POLICIES, Project
from soc_pipeline_tests.operations.toy import Toy


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    """Three small regions and two policies, built once and never changed."""
    return Project(made_once(tmp_path_factory, "original", _build_original))


def _build_original(folder):
    project = Project(folder)
    write_demo(project.study.parent, regions=3, simus_per_region=5, seed=5)
    project.study.write_text(project.study.read_text().split("[[policies]]")[0] + POLICIES)
    assert project.build(until="ingest") == []
    region_of = project.sql("select simu_id, region from simus").set_index("simu_id")["region"]
    project.edit_hypercube(lambda rows: rows.assign(region=pd.Series(rows["simu"]).map(region_of)))
    assert project.build() == []


@pytest.fixture
def built(original, tmp_path):
    """A copy of the study and its current lake."""
    shutil.copytree(original.folder, tmp_path / "copy")
    project = Project(tmp_path / "copy")
    project.build()
    return project


@pytest.fixture
def fresh(original, tmp_path):
    """A copy of the study, with no lake."""
    shutil.copytree(original.study.parent, tmp_path / "fresh" / "study")
    return Project(tmp_path / "fresh")


@pytest.fixture
def toy(tmp_path):
    return Toy(tmp_path)


@pytest.fixture
def call(capsys):
    """Run a command in this process. Gives its exit code, its output and its errors."""

    def call(*arguments):
        code = main([str(argument) for argument in arguments])
        return code, *capsys.readouterr()

    return call
