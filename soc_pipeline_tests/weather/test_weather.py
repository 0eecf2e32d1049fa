import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from soc_pipeline.app.building import build
from soc_pipeline.app.steps import weather as steps
from soc_pipeline.app.study import load_study
from soc_pipeline.core.errors import InputError
from soc_pipeline.sources.readers import delimited
from soc_pipeline.sources.weather import grid, months
from soc_pipeline.sources.weather.ingest import read_weather
from soc_pipeline.sources.weather.settings import Weather, WeatherNeeds

VALUES = ["TEMPERATURE_AVG", "TEMPERATURE_MAX", "TEMPERATURE_MIN", "PRECIPITATION", "RADIATION"]
KEY = ["GRID_NO", "DAY"]


def invented_days():
    """A leap year of invented days in two cells, laid out as the portal does."""
    rng = np.random.default_rng(0)
    cells = pd.DataFrame({"GRID_NO": [97100, 101096], "LATITUDE": [49.88, 50.73], "LONGITUDE": [6.75, 5.27]})
    dates = pd.DataFrame({"DAY": pd.date_range("2000-01-01", "2000-12-31").strftime("%Y%m%d").astype(int)})
    rows = cells.merge(dates, how="cross")
    mean = rng.normal(10, 5, len(rows))
    values = [mean, mean + 4, mean - 3, rng.gamma(0.5, 4, len(rows)), rng.integers(500, 25_000, len(rows))]
    return rows.assign(**dict(zip(VALUES, values, strict=True))).round(2)


@pytest.fixture
def days():
    return invented_days()


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """What the days give as one file."""
    path = tmp_path_factory.mktemp("weather") / "whole.csv"
    invented_days().to_csv(path, sep=";", index=False)
    return read_weather([path], Weather(path="*", grid="cgms25"))


@pytest.fixture
def ingest(tmp_path):
    def ingest(*tables, threads=1, needs=None, **settings):
        paths = [tmp_path / f"w{n}.csv" for n in range(len(tables))]
        for path, rows in zip(paths, tables, strict=True):
            rows.to_csv(path, sep=";", index=False)
        return read_weather(paths, Weather(path="w*.csv", **settings), threads=threads, needs=needs)

    return ingest


def split_dates(days):
    return days.assign(YEAR=days.DAY // 10_000, MONTH=days.DAY // 100 % 100, DAY=days.DAY % 100)


def by_month(days):
    how = dict.fromkeys(VALUES, "mean") | {"PRECIPITATION": "sum"}
    return split_dates(days).groupby(["GRID_NO", "YEAR", "MONTH"]).agg(how).reset_index()


def test_months_agree_with_pandas(ingest, days):
    days.loc[5, "PRECIPITATION"] = 880.0  # a cloudburst
    result = ingest(days)
    np.testing.assert_allclose(result.monthly, by_month(days) / [1, 1, 1, 1, 1, 1, 1, 1000], rtol=1e-12)
    assert result.notes == []


SPLITS = {
    "shuffled": lambda d: [d.sample(frac=1, random_state=0)],
    "country": lambda d: [d[d.GRID_NO == 101096], d[d.GRID_NO == 97100]],
    "border cell twice": lambda d: [d, d[d.GRID_NO == 97100]],
    "period": lambda d: [d[d.DAY <= 20000615], d[d.DAY > 20000615]],
    "overlapping periods": lambda d: [d[d.DAY <= 20000815], d[d.DAY > 20000610]],
    "variable": lambda d: [d[[*KEY, name]] for name in VALUES],
    "overlapping variables": lambda d: [d.drop(columns=VALUES[:2]), d[[*KEY, *VALUES[:3]]][::-1]],
    "repeated rows": lambda d: [pd.concat([d, d[:40], d[10:20].assign(RADIATION=np.nan)])],
    "split dates": lambda d: [split_dates(d)],
    "whole date beside year and month": lambda d: [split_dates(d).assign(DAY=d.DAY)],
    "CGMS 14": lambda d: [d.rename(columns={"GRID_NO": "idgrid"}).rename(columns=str.lower)],
    "coordinates alone": lambda d: [d.drop(columns="GRID_NO")],
}


@pytest.mark.parametrize("split", SPLITS)
def test_the_layout_of_the_files_changes_no_bit(ingest, days, whole, monkeypatch, split):
    monkeypatch.setattr(delimited, "PIECE_CHARACTERS", 10_000)
    monkeypatch.setattr(months, "_MONTHS_PER_PASS", 3)
    parts = ingest(*SPLITS[split](days), grid="cgms25", threads=2)
    assert_frame_equal(parts.monthly, whole.monthly, check_exact=True)
    assert_frame_equal(parts.cells, whole.cells, check_exact=True)


def test_a_mapping_need_fit_only_one_file(ingest, days):
    rain = days[KEY].assign(RR=days.PRECIPITATION * 10)
    mapping = {"prcp_mm": {"name": "RR", "unit": "0.1 mm"}}
    assert_frame_equal(
        ingest(days.drop(columns="PRECIPITATION"), rain, columns=mapping).monthly, ingest(days).monthly
    )
    with pytest.raises(InputError, match="'RR'"):
        ingest(days, columns=mapping)


def test_monthly_tables_equal_their_days(ingest, days):
    table, expected = by_month(days), ingest(days).monthly
    assert_frame_equal(ingest(table, grid="cgms25").monthly, expected)

    first = pd.to_datetime(table[["YEAR", "MONTH"]].assign(DAY=1))
    dated = table.drop(columns=["YEAR", "MONTH"]).assign(date=first)
    assert_frame_equal(ingest(dated, grid="cgms25").monthly, expected)
    with pytest.raises(InputError, match='period = "month"'):
        ingest(dated[:11], grid="cgms25")
    assert_frame_equal(ingest(dated[:11], grid="cgms25", period="month").monthly, expected[:11])

    length = first.dt.days_in_month
    rates = table.assign(PRECIPITATION=table.PRECIPITATION / length, RADIATION=table.RADIATION * length)
    with pytest.raises(InputError, match="mm/day"):
        ingest(table.assign(PRECIPITATION=rates.PRECIPITATION), grid="cgms25")
    units = {"prcp_mm": {"unit": "mm/day"}, "srad_mj_m2": {"unit": "kJ/m2/month"}}
    assert_frame_equal(ingest(rates, grid="cgms25", columns=units).monthly, expected)


def test_a_month_with_a_missing_day_has_no_sum_even_if_another_day_repeats(ingest, days):
    days.loc[40, "PRECIPITATION"] = -999
    result = ingest(pd.concat([days.drop(index=[3, *range(91, 121)]), days[4:5]]), missing=[-999])
    first = result.monthly.set_index(["weather_cell", "month"]).loc[97100]
    assert first.prcp_mm[[1, 2, 3]].isna().tolist() == [True, True, False]
    assert first.tmean_c[[1, 2, 3]].isna().tolist() == [True, False, False]
    warnings = [note.message for note in result.notes if note.kind == "warning"]
    assert "2 cell-months of weather lack days" in warnings[0]
    assert "cell 97100, 2000-05" in warnings[1]


LOSSES = {
    "of a cell": lambda d, lose: [d[d.GRID_NO == 97100], lose(d[d.GRID_NO != 97100])],
    "of a period": lambda d, lose: [d[d.DAY < 20000701], lose(d[d.DAY >= 20000701])],
    "of a climate": lambda d, lose: [d.assign(climate="historical"), lose(d.assign(climate="warm"))],
}


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    "lose",
    [lambda d: d.rename(columns={"PRECIPITATION": "RAIN"}), lambda d: d.assign(PRECIPITATION=np.nan)],
    ids=["renamed", "emptied"],
)
def test_a_variable_that_one_file_has_lost_is_refused_until_it_is_accepted(ingest, days, loss, lose):
    whole, lacking = LOSSES[loss](days, lose)
    with pytest.raises(InputError, match=r'w1.csv: has no prcp_mm.*add "prcp_mm" to accept_missing'):
        ingest(whole, lacking)
    monthly = ingest(whole, lacking, needs=WeatherNeeds(accept_missing=("prcp_mm",))).monthly
    assert monthly.prcp_mm.isna().sum() == len(by_month(lacking.assign(PRECIPITATION=0)))


@pytest.mark.parametrize("loss", LOSSES)
def test_a_file_may_lack_what_no_model_uses(ingest, days, loss):
    unused = ["TEMPERATURE_MAX", "TEMPERATURE_MIN", "RADIATION"]
    files = LOSSES[loss](days, lambda rows: rows.drop(columns=unused))
    rows = ingest(*files)
    assert rows.monthly[["tmean_c", "prcp_mm"]].notna().all(axis=None)
    assert any(note.message.startswith("w1.csv has no srad_mj_m2") for note in rows.notes)
    for used, lost in (("tmax_c", "tmax_c"), ("pet_mm", "srad_mj_m2")):
        with pytest.raises(InputError, match=f"w1.csv: has no {lost}"):
            ingest(*files, needs=WeatherNeeds(further=(used,)))


def test_a_mean_temperature_from_its_extremes_can_be_lost_too(ingest, days):
    extremes = days.drop(columns="TEMPERATURE_AVG")
    with pytest.raises(InputError, match=r"w1.csv: has no tmean_c"):
        ingest(*LOSSES["of a cell"](extremes, lambda rows: rows.drop(columns="TEMPERATURE_MIN")))


def test_conflicting_days_are_refused_even_if_the_months_sum_agrees(ingest, days):
    other = days.copy()
    other.loc[[0, 1], "RADIATION"] = days.RADIATION[[1, 0]].to_numpy()
    with pytest.raises(InputError, match=r"w0.csv.*'RADIATION'.*2000-01-01 in cell 97100, but .*w1.csv"):
        ingest(days, other)


FAULTS = {
    'unit = "K"': lambda d: [d.assign(TEMPERATURE_AVG=d.TEMPERATURE_AVG + 273.15)],
    r"missing = \[-99\]": lambda d: [d.assign(TEMPERATURE_MIN=d.TEMPERATURE_MIN.mask(d.index == 9, -99))],
    r"missing = \[999.9\]": lambda d: [d.assign(PRECIPITATION=d.PRECIPITATION.mask(d.index == 9, 999.9))],
    'unit = "MJ/m2"': lambda d: [d.assign(RADIATION=d.RADIATION / 1000)],
    'unit = "J/cm2"': lambda d: [d.assign(RADIATION=d.RADIATION / 10)],
    'unit = "0.1 mm"': lambda d: [d.assign(PRECIPITATION=d.PRECIPITATION * 10)],
    'unit = "m"': lambda d: [d.assign(PRECIPITATION=d.PRECIPITATION / 1000)],
    "above the maximum": lambda d: [d.assign(TEMPERATURE_MIN=d.TEMPERATURE_MAX + 1)],
    "no such day": lambda d: [split_dates(d).assign(YEAR=2001)],
    "name their `day`": lambda d: [split_dates(d).rename(columns={"DAY": "TAG"})],
    "2000-01 in cell 97100, but .*2000-01-01": lambda d: [d, by_month(d)],
    "no weather variable": lambda d: [d[KEY]],
    "nothing says where cell 97100 lies": lambda d: [d[[*KEY, *VALUES]], d[d.GRID_NO == 101096]],
    "grids clash": lambda d: [d, d.assign(LATITUDE=62.0)],
    "no cell numbers": lambda d: [d, d.drop(columns="GRID_NO")],
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults_are_refused_with_their_cause(ingest, days, message):
    with pytest.raises(InputError, match=message):
        ingest(*FAULTS[message](days))


def test_cells_given_by_coordinates_are_numbered_from_the_south(ingest, days):
    result = ingest(days.drop(columns="GRID_NO").assign(LONGITUDE=days.LONGITUDE + 350)[::-1])
    np.testing.assert_allclose(
        result.cells[["weather_cell", "lon", "lat"]], [[1, -3.25, 49.88], [2, -4.73, 50.73]]
    )
    np.testing.assert_array_equal(result.monthly.prcp_mm, ingest(days).monthly.prcp_mm)
    cell, distance_km, inside = grid.assign_cells([-4.73, -3.25], [50.83, 48.88], result.cells, None)
    assert (cell.tolist(), inside.tolist()) == ([2, 1], [True, False])
    assert distance_km == pytest.approx([11.12, 111.2], rel=1e-3)


def test_a_point_beyond_its_square_is_not_inside_the_nearest_cell(ingest, days):
    cells = ingest(days).cells
    # Cell 101096 is centred on 50.7274 N: 11 km to the north is within it, and 14 km is not.
    cell, _, inside = grid.assign_cells([5.2731] * 2, [50.8264, 50.8534], cells, "cgms25")
    assert (cell.tolist(), inside.tolist()) == ([101096] * 2, [True, False])


def test_weather_alone_builds_its_tables(tmp_path, days):
    days[[*KEY, *VALUES]].to_csv(tmp_path / "days.csv", index=False)
    days.iloc[[0, -1], :3].assign(LATITUDE=[60.0, 61.0]).to_csv(tmp_path / "grid.csv", index=False)
    (tmp_path / "study.toml").write_text(
        'name = "w"\n[weather]\npath = "*.csv"\ngrid = "cgms50"\ncells = "grid.csv"\n'
    )
    assert build(load_study(tmp_path / "study.toml"), tmp_path / "lake", workers=1, steps=steps.STEPS) == []
    assert len(pd.read_parquet(tmp_path / "lake/tables/weather_monthly")) == 24
    assert pd.read_parquet(tmp_path / "lake/tables/weather_cells").lat.tolist() == [60, 61]


def test_a_mean_temperature_outside_its_extremes_is_named(ingest, days):
    (note,) = ingest(days.assign(TEMPERATURE_AVG=days.TEMPERATURE_AVG / 10)).notes
    assert note.kind == "warning" and "in 24 cell-months" in note.message
