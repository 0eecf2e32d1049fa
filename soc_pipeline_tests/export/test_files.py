import csv
import itertools
import re
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyogrio
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from soc_pipeline import open_lake
from soc_pipeline.app import exporting
from soc_pipeline.app.building import build
from soc_pipeline.app.demo.generate import write_demo
from soc_pipeline.app.exporting import export_lake
from soc_pipeline.app.study import load_study
from soc_pipeline.contracts.responses import TODAYS_CLIMATE
from soc_pipeline.core.errors import InputError
from soc_pipeline.outputs.export import csv_text, gather, write
from soc_pipeline.outputs.export.gams import gams_labels
from soc_pipeline_tests.export.conftest import KEYS, read_layer, with_export
from soc_pipeline_tests.outlook.conftest import ODD_NAMES


def gams_table(path):
    lines = path.read_text("ascii").split("$onDelim\n")[1].split("$offDelim")[0].splitlines()
    rows = pd.DataFrame(csv.reader(lines[1:]), columns=next(csv.reader(lines)))
    keys = rows.pop("dummy")
    return (
        rows.replace("NA", "nan")
        .astype(float)
        .set_index(pd.MultiIndex.from_frame(keys.T.reset_index(drop=True).T))
    )


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@given(st.lists(st.text() | st.text("aA '%$", max_size=3) | st.text("ab", min_size=62, max_size=65)))
def test_labels_are_legal_and_differ_in_more_than_case(texts):
    labels = gams_labels([*texts, "Mean"], reserved=["mean"])
    assert len({label.lower() for label in labels.values()}) == len({*texts, "Mean", "mean"})
    for label in labels.values():
        assert (
            re.fullmatch(r"[ -~]{1,63}", label) and label == label.strip() and not set(label) & set("\"'%$,")
        )
    assert labels["mean"] == "mean"


def test_include_text_holds_the_same_figures_under_declared_labels(folder, uneven):
    text, table = (folder / "soc_sets.gms").read_text("ascii"), gams_table(folder / "soc_responses.gms")
    sets = {
        name: re.findall(r'^"(.*?)"', body, re.M)
        for name, body in re.findall(r"Set (\w+) /(.*?)^/;", text, re.S | re.M)
    }
    for level, key in enumerate(KEYS):
        assert set(table.index.get_level_values(level)) == set(sets[f"soc_{key}"])
    assert len({label.lower() for label in sets["soc_practice"]}) == 16 and "NBAU_R60" in sets["soc_practice"]
    assert "%" not in text and set(re.findall(r"\$\w+", text)) == {"$offListing", "$onListing"}
    assert_allclose(table, read_layer(folder, "responses")[table.columns], rtol=1e-6)
    coefficients = uneven[1].arrow("coefficients").to_pandas()
    assert gams_table(folder / "soc_coefficients.gms").estimate.tolist() == coefficients.estimate.tolist()
    assert set(pd.read_csv(folder / "soc_labels.csv").original) >= set(ODD_NAMES.values()) - {"=SUM(A1)"}


def test_gams_reads_the_gdx_as_the_include_text(folder, uneven, tmp_path):
    transfer, base = pytest.importorskip("gams.transfer"), pytest.importorskip("gamspy_base")
    export_lake(*uneven, tmp_path, ["gdx"])
    data = transfer.Container(str(tmp_path / "soc.gdx"), system_directory=base.directory)
    assert data.isValid() and not data.hasDomainViolations() and not data.hasDuplicateRecords()
    for name in ("responses", "coefficients"):
        records = data[f"soc_{name}"].records
        found = dict(zip(records.iloc[:, :-1].itertuples(index=False, name=None), records.value, strict=True))
        expected = gams_table(folder / f"soc_{name}.gms").stack()
        assert_allclose([found.pop(key, 0) for key in expected.index], expected, rtol=1e-6)
        assert not found
    assert data["soc_responses"].countNA() > 0
    assert "SYNTHETIC" in data["soc_about"].records.element_text[0]


def test_iamc_holds_each_regions_weighted_means(folder, uneven):
    rows = pd.read_csv(folder / "soc_iamc.csv")
    assert list(rows) == ["Model", "Scenario", "Region", "Variable", "Unit", "2030", "2040", "2050"]
    assert not rows.duplicated(["Scenario", "Region", "Variable"]).any()
    assert "'=SUM(A1)|adopted 2021" in set(rows.Scenario) and not rows.Scenario.str.startswith("=").any()
    ours = rows[(rows.Scenario == "mulch|adopted 2031") & rows.Variable.str.endswith("Baseline|Mean")]
    simus = read_layer(folder, "responses").query("practice == 'mulch' and adoption_year == 2031")
    simus = simus.merge(uneven[1].sql("select simu_id as unit, region from simus"))
    sums = simus.assign(t_c=simus.soc_gain_t_c_ha * simus.area_ha).pivot_table(
        ["t_c", "area_ha"], "region", "year", "sum"
    )
    assert_allclose(ours[["2040", "2050"]], sums.t_c / sums.area_ha, rtol=1e-6)
    assert np.isnan(ours["2030"]).all()


def test_every_format_says_synthetic_and_names_its_climate(folder):
    for name in ("soc_readme.txt", "soc_responses.gms", "soc_iamc.csv", "soc.gpkg"):
        assert b"SYNTHETIC" in (text := (folder / name).read_bytes())
        assert TODAYS_CLIMATE.encode() in text
    assert pd.read_csv(folder / "soc_coefficients.csv").synthetic.all()


def test_several_climates_become_a_key_in_every_format(tmp_path):
    path = write_demo(tmp_path, regions=1, simus_per_region=4)
    (tmp_path / "warming.csv").write_text("climate,warming_c\nmild,0.5\nhot,4\n")
    warming = '[warming]\npath = "warming.csv"\nyears = [2000, 2050]\n'
    path.write_text(path.read_text().split("[[policies]]")[0] + warming)
    study, folder = with_export(load_study(path), step_years=30, steps=1), tmp_path / "export"
    assert not build(study, tmp_path / "lake", workers=1, until="regional")
    export_lake(study, open_lake(tmp_path / "lake"), folder, ["gams", "iamc", "gpkg"])

    keys = ["unit", "practice", "climate", "adoption_year", "year"]
    rows, table = read_layer(folder, "responses"), gams_table(folder / "soc_responses.gms")
    assert list(rows)[:5] == keys and len(rows) == 4 * 16 * 2 and not rows.duplicated(keys).any()
    assert table.index.get_level_values(2).tolist() == rows.climate.tolist()
    rows = rows[rows.practice == "N250_R90"]
    stocks = (rows.soc_t_c_ha * rows.area_ha).groupby(rows.climate).sum() / (rows.area_ha.sum() / 2)
    assert stocks["hot"] < stocks["mild"]  # warmth speeds decay
    series = pd.read_csv(folder / "soc_iamc.csv").set_index(["Scenario", "Variable"])["2050"]
    for climate, stock in stocks.items():
        found = series[f"N250_R90|{climate}|adopted 2021", f"Soil Organic Carbon|Stock|{climate}"]
        assert found == pytest.approx(stock)


def test_the_readme_gives_units_depth_and_prices(folder):
    text = (folder / "soc_readme.txt").read_text()
    assert "0-30 cm" in text and "1.2 per kg N" in text
    assert re.search(r"cost_eur_ha_yr: .* \[EUR/ha/yr\]", text)


def test_units_lie_in_their_regions(folder):
    points, regions = (
        pyogrio.read_dataframe(folder / "soc.gpkg", layer) for layer in ("unit_points", "regions")
    )
    assert dict(pyogrio.list_layers(folder / "soc.gpkg"))["regions"] == "MultiPolygon"
    found = points.sjoin(regions).merge(read_layer(folder, "units"), on="unit")
    assert len(found) == 27 and (found.region_x == found.region_y).all()


def test_only_an_earlier_export_is_replaced(uneven, tmp_path):
    study, lake = with_export(uneven[0], steps=1), uneven[1]
    (tmp_path / "soc.gpkg").write_text("mine")
    with pytest.raises(InputError, match=r"soc\.gpkg was not written by an export"):
        export_lake(study, lake, tmp_path, ["gams", "gpkg"])
    assert contents(tmp_path) == {"soc.gpkg": b"mine"}

    export_lake(study, lake, tmp_path, ["gams"])
    export_lake(study, lake, tmp_path, ["iamc"])
    (tmp_path / "soc_sets.gms").write_text("edited")
    with pytest.raises(InputError, match="changed since"):
        export_lake(study, lake, tmp_path, ["gams"])
    assert (tmp_path / "soc_responses.gms").exists()

    export_lake(with_export(study, steps=2), lake, tmp_path, ["iamc"])  # other figures: the old ones go
    left = contents(tmp_path)
    assert "soc_responses.gms" not in left and (left["soc_sets.gms"], left["soc.gpkg"]) == (
        b"edited",
        b"mine",
    )


@pytest.mark.parametrize(
    ("name", "error"),
    [("gams", InputError), ("iamc", KeyboardInterrupt), ("gpkg", InputError), ("gpkg", KeyboardInterrupt)],
)
def test_an_error_while_the_files_are_written_is_raised_as_it_is(uneven, tmp_path, monkeypatch, name, error):
    def fail_on_second(path):
        if next(calls):
            raise error("the second piece")
        return load_piece(path)

    calls, load_piece = itertools.count(), gather.load_piece
    monkeypatch.setattr(gather, "load_piece", fail_on_second)
    with pytest.raises(error, match="the second piece"):
        export_lake(with_export(uneven[0], steps=1), uneven[1], tmp_path, [name])
    assert not contents(tmp_path)


def test_worker_processes_write_the_same_and_none_stays(folder, uneven, tmp_path, monkeypatch):
    def workers():
        return {child for child in psutil.Process().children() if "popen_loky" in " ".join(child.cmdline())}

    def watch(*arguments):
        started.update(workers() - before)
        write_iamc(*arguments)

    before, started, write_iamc = workers(), set(), write.write_iamc
    monkeypatch.setattr(write, "write_iamc", watch)
    monkeypatch.setattr(gather, "REGIONS_PER_WORKER", 1)
    monkeypatch.setattr(exporting, "worker_count", lambda asked: 2)
    export_lake(*uneven, tmp_path, ["iamc"])
    assert (tmp_path / "soc_iamc.csv").read_bytes() == (folder / "soc_iamc.csv").read_bytes()
    assert len(started) == 2 and not started & workers()


def test_ctrl_c_does_not_wait_for_the_workers(uneven, tmp_path, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(write, "write_iamc", interrupt)
    monkeypatch.setattr(gather, "_export_region", lambda task, scratch: time.sleep(60) or mark.touch())
    monkeypatch.setattr(gather, "REGIONS_PER_WORKER", 1)
    monkeypatch.setattr(exporting, "worker_count", lambda asked: 2)
    mark = tmp_path / "finished"
    with pytest.raises(KeyboardInterrupt):
        export_lake(*uneven, tmp_path, ["iamc"])
    assert not contents(tmp_path)


def test_pieces_wait_for_a_slow_disk_and_keep_their_order():
    def pieces():
        for number in range(20):
            assert number - len(written) <= csv_text.PIECES_AT_ONCE
            yield pa.table({"number": [number]})

    def slowly(text):
        time.sleep(0.002)
        written.append(bytes(text))

    written = []
    disk = SimpleNamespace(write=slowly, writelines=lambda texts: list(map(slowly, texts)))
    csv_text.write_rows(pieces(), lambda rows: rows, disk, header=True)
    assert b"".join(written).decode().split() == ['"number"', *map(str, range(20))]


def test_a_failure_leaves_the_earlier_export(uneven, tmp_path, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    export_lake(with_export(uneven[0], steps=1), uneven[1], tmp_path, ["iamc"])
    before = contents(tmp_path)
    monkeypatch.setattr(write, "write_iamc", full)
    with pytest.raises(OSError, match="No space"):
        export_lake(*uneven, tmp_path, ["gams", "iamc"])
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"first_year": 1982}, "before the first year of the runs, 1985"),
        ({"adoption_years": [2025]}, "no time step begins in 2025. Choose among 2021, 2031, 2041"),
        ({"steps": 100}, "after 2500"),
    ],
)
def test_impossible_years_are_refused(uneven, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        export_lake(with_export(uneven[0], **settings), uneven[1], tmp_path, ["gams"])
    assert not contents(tmp_path)
