"""Weather tables as their publishers serve them, and the remedies of their refusals."""

import numpy as np
import pandas as pd
import pytest

from soc_pipeline.core.errors import InputError
from soc_pipeline.sources.weather.grid import cells_of_regions
from soc_pipeline.sources.weather.ingest import read_weather
from soc_pipeline.sources.weather.settings import Weather, WeatherNeeds
from soc_pipeline_tests.readers.remedies import after_remedy

JANUARY = pd.date_range("2021-01-01", "2021-01-31")
YEAR = pd.date_range("2021-01-01", "2021-12-31")
MONTHS = pd.date_range("2021-01-01", periods=12, freq="MS")


def lines(pattern, days=JANUARY):
    return "".join(day.strftime(pattern) + "\n" for day in days)


@pytest.fixture
def read(tmp_path):
    def read(*texts, suffix=".csv", needs=None, **settings):
        paths = [tmp_path / f"site{n + 7}{suffix}" for n in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        return read_weather(paths, Weather(path="*", **settings), needs=needs)

    return read


LAYOUTS = {
    "a row of units": "date,tavg,prcp\n-,°F,0.1 mm\n" + lines("%F,37.4,20"),
    "a day of the year": "-BEGIN HEADER-\n-END HEADER-\nYEAR,DOY,T2M,PRECTOTCORR\n" + lines("%Y,%j,3,2"),
    "a day without a month": "year day tavg prcp\n" + lines("%Y %j  3 2"),
    "a block about the site": "latitude,longitude,elevation\n50.5,9.5,300.0\n\n"
    "time,temperature_2m_mean (°C),precipitation_sum (mm)\n" + lines("%F,3,2"),
    "a header in a comment": "TAVG = mean\n\n# STN,YYYYMMDD, TAVG, PRCP\n\n" + lines(" 9,%Y%m%d,   3,   2"),
    "a time of day": "year,month,day,time,tavg,prcp\n" + lines("%Y,%m,%d,09:00,3,2"),
    "a month's name": "year,month,tavg,prcp\n2021,Jan,3,62\n",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_january_has_3_degrees_and_62_mm(read, layout):
    (row,) = read(LAYOUTS[layout], cell=1).monthly.itertuples()
    assert (row.year, row.month, row.tmean_c, row.prcp_mm) == pytest.approx((2021, 1, 3, 62))


def test_the_site_above_the_header_places_the_file(read):
    power = "Location: Latitude  52.25   Longitude -3.5\n" + LAYOUTS["a day of the year"]
    cells = read(LAYOUTS["a block about the site"], power).cells
    assert cells[["lon", "lat"]].to_numpy().tolist() == [[9.5, 50.5], [-3.5, 52.25]]


def test_epic_s_daily_files(read):
    cold = lines("  %Y  %m  %d  4.00-10.00-16.00100.00  0.80  3.00")  # fields touch
    generated = lines("  %Y  %m  %d  0.00  6.00  0.00 999.0")
    monthly = read(cold, generated, suffix=".DLY", needs=WeatherNeeds(accept_missing=("prcp_mm",))).monthly
    expected = [[7, -13, 3100, 4], [8, 3, np.nan, np.nan]]
    np.testing.assert_array_equal(monthly[["weather_cell", "tmean_c", "prcp_mm", "srad_mj_m2"]], expected)


def test_knmi_s_trace_of_rain_is_zero_and_its_frost_is_frost(read):
    text = "YYYYMMDD,TG,RH\n20210101,-1,-1\n" + lines("%Y%m%d,31,20", JANUARY[1:])
    columns = {"tmean_c": {"name": "TG", "unit": "0.1 C"}, "prcp_mm": {"name": "RH", "unit": "0.1 mm"}}
    (row,) = read(text, cell=1, columns=columns).monthly.itertuples()
    assert (row.tmean_c, row.prcp_mm) == pytest.approx((92.9 / 31, 60))


def test_era5_s_monthly_metres_are_metres_a_day(read):
    text = "valid_time,latitude,longitude,tp\n" + lines("%F,52.2,13.4,0.002", MONTHS)
    assert read(
        text, columns={"prcp_mm": {"name": "tp", "unit": "m"}}
    ).monthly.prcp_mm.sum() == pytest.approx(730)


def test_a_calendar_without_leap_days(read):
    days = pd.date_range("2020-02-01", "2020-03-31").drop("2020-02-29")
    monthly = read("date,tavg,prcp\n" + lines("%F,3,2", days), cell=1).monthly
    assert monthly[["tmean_c", "prcp_mm"]].to_numpy().tolist() == [[3, 56], [3, 62]]


ONE_CELL = {"cell": 1}
REMEDIES = {
    "metres a day, stated as metres": (
        "date,rain\n" + lines("%F,0.002", MONTHS),
        ONE_CELL | {"columns": {"prcp_mm": {"name": "rain", "unit": "m"}}},
        730,
    ),
    "a daily rate in a monthly table": ("year,month,prcp\n" + lines("%Y,%m,2", MONTHS), ONE_CELL, 730),
    "tenths, stated as mm": (
        "date,prcp\n" + lines("%F,20", YEAR),
        ONE_CELL | {"columns": {"prcp_mm": {"unit": "mm"}}},
        730,
    ),
    "a climate model's flux": ("date,prcp\n" + lines(f"%F,{2 / 86400}", YEAR), ONE_CELL, 730),
    "a trace": ("date,prcp\n2021-01-01,-1\n" + lines("%F,2", JANUARY[1:]), ONE_CELL, 60),
    "a code": ("date,prcp\n2020-12-31,-99.9\n" + lines("%F,2"), ONE_CELL, 62),
    "no cell": ("date,prcp\n" + lines("%F,2"), {}, 62),
    "a few dated months": ("date,prcp\n" + lines("%F,60", MONTHS[:3]), ONE_CELL, 180),
    "the other grid": (
        "grid_no,lat,lon,date,prcp\n" + lines("97100,49.88,6.75,%F,2"),
        {"grid": "cgms50"},
        62,
    ),
}


@pytest.mark.parametrize("fault", REMEDIES)
def test_a_refusal_s_remedy_gives_the_right_precipitation(read, fault):
    text, settings, prcp_mm = REMEDIES[fault]
    assert after_remedy(lambda each: read(text, **each), settings).monthly.prcp_mm.sum() == pytest.approx(
        prcp_mm
    )


@pytest.mark.parametrize(
    ("header", "value", "name", "expected"),
    [("tavg", 50, "tmean_c", 10), ("t2m", 283.15, "tmean_c", 10), ("srad", 125, "srad_mj_m2", 10.8)],
)
def test_a_refusal_s_remedy_gives_the_right_mean(read, header, value, name, expected):
    text = f"date,{header}\n" + lines(f"%F,{value}", YEAR)
    assert after_remedy(lambda each: read(text, **each), ONE_CELL).monthly[name].mean() == pytest.approx(
        expected
    )


def test_a_refusal_blames_the_file_and_the_place_that_are_at_fault(read):
    good, swapped = ("lat,lon,date,tmin,tmax\n" + lines(row) for row in ("50,9,%F,1,5", "51,9,%F,5,1"))
    with pytest.raises(
        InputError, match=r"^[^,]*site8.csv: the minimum .* latitude 51, longitude 9, 2021-01"
    ):
        read(good, swapped)


def test_normals_by_region(read):
    north, south = (
        "zone,month,tavg,prcp,pet\n" + lines(f"{row},%m,9,60,50", MONTHS) for row in ("FRB0", "DE")
    )
    result = read(north, south, columns={"region": "zone"}, year=1995)
    assert result.cells[["weather_cell", "region"]].to_numpy().tolist() == [[1, "DE"], [2, "FRB0"]]
    assert result.monthly.groupby(["weather_cell", "year"]).pet_mm.sum().to_dict() == {
        (1, 1995): 600,
        (2, 1995): 600,
    }
    np.testing.assert_array_equal(
        cells_of_regions(pd.Series(["FRB0", "DE40", "FRC1"]), result.cells), [2, 1, np.nan]
    )


def test_years_under_another_header_are_not_taken_for_normals(read):
    with pytest.raises(InputError, match="name their `year`"):
        read("jahr,month,tavg\n2020,1,3\n2021,1,4\n", cell=1)


def test_climates_join_the_key_only_if_there_is_a_future_one(read):
    past = "cell,year,month,tavg,climate\n1,2020,1,3,obs\n"
    assert "climate" not in read(past).monthly
    monthly = read(past + "1,2021,1,4,low\n1,2021,1,5,high\n").monthly
    assert dict(zip(monthly.climate, monthly.tmean_c, strict=True)) == {"historical": 3, "low": 4, "high": 5}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,2020,1,3,Cfb\n2,2020,1,9,Csa", "Cfb lacks cell 2"),
        ("1,2020,1,3,low\n1,2020,1,4,high", "no history"),
    ],
)
def test_climates_must_share_their_cells_and_a_history(read, rows, message):
    with pytest.raises(InputError, match=message):
        read(f"cell,year,month,tavg,climate\n{rows}\n")


def test_files_of_a_month_each_show_a_wrong_unit_together(read):
    texts = ["date,prcp\n" + lines("%F,0.002", YEAR[YEAR.month == month]) for month in range(1, 13)]
    monthly = after_remedy(lambda each: read(*texts, **each), ONE_CELL).monthly
    assert monthly.prcp_mm.sum() == pytest.approx(730)


def test_one_file_in_a_wrong_unit_is_not_hidden_by_many_like_it(read):
    texts = ["cell,date,prcp\n" + lines(f"{n},%F,{20 if n == 2 else 2}", YEAR) for n in range(6)]
    with pytest.raises(InputError, match=r"^[^,]*site9.csv: column 'prcp'.*0.1 mm"):
        read(*texts)


def test_daily_and_monthly_files_may_share_their_header(read):
    daily, monthly = ("cell,date,prcp\n" + rows for rows in (lines("1,%F,2", YEAR), lines("2,%F,60", MONTHS)))
    assert read(daily, monthly).monthly.groupby("weather_cell").prcp_mm.sum().tolist() == [730, 720]


def test_nasa_power_s_names_for_month_and_day(read):
    text = "cell,YEAR,MO,DY,T2M,PRECTOTCORR\n" + lines("1,%Y,%m,%d,3,2")
    assert read(text).monthly[["tmean_c", "prcp_mm"]].to_numpy().tolist() == [[3, 62]]
