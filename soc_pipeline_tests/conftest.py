import gc
import os
import shutil
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings
from playwright.sync_api import sync_playwright

from soc_pipeline import open_lake
from soc_pipeline.app.building import build
from soc_pipeline.app.cli import GARBAGE_THRESHOLD
from soc_pipeline.app.study import load_study
from soc_pipeline.lake.process import prepare_for_jobs

# As in the command line's processes. Otherwise each xdist worker's linear algebra competes for all cores.
gc.set_threshold(GARBAGE_THRESHOLD)
prepare_for_jobs()

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The UI's tests are long and often wait for Dagster's daemon, so they start first."""
    items.sort(key=lambda item: not item.path.name.startswith("test_ui"))


@pytest.fixture(scope="session")
def reference():
    """The folder of real data, which may not be redistributed."""
    if not os.environ.get("SOC_REFERENCE_DATA"):
        pytest.skip("SOC_REFERENCE_DATA is not set")
    return Path(os.environ["SOC_REFERENCE_DATA"]).absolute()


def made_once(tmp_path_factory, name, make):
    """A folder that `make` fills once for all tests, also across xdist workers. Tests must not change it."""
    shared = tmp_path_factory.getbasetemp()
    shared = shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared
    with FileLock(shared / f"{name}.lock"):
        if not (shared / f"{name}.done").exists():
            make(shared / name)
            (shared / f"{name}.done").touch()
    return shared / name


def _built_once(tmp_path_factory, name, study_file):
    def make(lake):
        failures = build(load_study(study_file(lake.parent)), lake, workers=1)
        assert not failures, [str(failure) for failure in failures]

    return open_lake(made_once(tmp_path_factory, name, make))


@pytest.fixture(scope="session")
def demo_lake(tmp_path_factory):
    from soc_pipeline.app.demo.generate import write_demo

    return _built_once(tmp_path_factory, "demo_lake", lambda folder: write_demo(folder / "demo_study"))


@pytest.fixture(scope="session")
def sample_lake(tmp_path_factory, reference):
    return _built_once(
        tmp_path_factory, "sample_lake", lambda _: reference / "studies/epic_sample/study.toml"
    )


@pytest.fixture(scope="session")
def native_lake(tmp_path_factory, reference):
    return _built_once(
        tmp_path_factory, "native_lake", lambda _: reference / "studies/epic_native/study.toml"
    )


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium. It ends with the module, since Playwright holds the thread's event loop."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("Chromium is not on PATH")
    flags = [
        "--disable-gpu",
        "--disable-quic",
        "--disable-background-networking",
        "--disable-component-update",
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=flags)
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    with browser.new_page(viewport={"width": 1500, "height": 950}) as page:
        yield page
