"""Cells as people write them."""

import unicodedata
from datetime import date

import numpy as np
import pandas as pd
import pytest

from soc_pipeline.core.errors import InputError
from soc_pipeline.core.schema import FLOAT, INT, TEXT, YEAR, Column
from soc_pipeline.core.settings import Section
from soc_pipeline.sources.readers.depths import layers_around
from soc_pipeline.sources.readers.settings import Label
from soc_pipeline.sources.readers.table import DATE, DEPTH, read_table

DEPTH_CM = Column("depth", DEPTH, "", "cm", (0, 2000))
CARBON = Column("carbon", FLOAT, "", "%", (0, 60))
DAY = Column("day", DATE, "")


@pytest.mark.parametrize(
    ("typed", "look_alike"),
    [
        ("Île", unicodedata.normalize("NFD", "Île")),
        ("no till", "no\u00a0till"),
        ("no till", " no  till\u200b"),
        ("no-till", "no\u2013till"),
        ("farmer's", "farmer\u2019s"),
        ("EL52", "\u0395L52"),
        ("DE40", "DE40\x00"),
    ],
)
def test_labels_that_look_the_same_are_the_same(read, typed, look_alike):
    class Settings(Section):
        control: Label

    arm = [Column("arm", TEXT, "")]
    assert read(f"id,arm\n1,{typed}\n2,{look_alike}\n", arm)["arm"] == [typed] * 2
    assert read_table(pd.DataFrame({"arm": [look_alike]}), arm, section="x")["arm"].to_pylist() == [typed]
    assert Settings(control=look_alike).control == typed


def test_labels_that_look_different_stay_apart(read):
    names = ["N1", "n1", "Αττική", "m²", "m2"]
    assert read("arm\n" + "\n".join(names), [Column("arm", TEXT, "")])["arm"] == names


@pytest.mark.parametrize(
    ("cell", "upper", "lower"),
    [
        ("20", None, 20),
        ("-20", None, 20),
        ("7,5", None, 7.5),
        ("0-20 cm", 0, 20),
        ("10 \u2013 30", 10, 30),
        ("0 to -10", 0, 10),
        ("-20--10", 10, 20),
        ("0.1-0.3 m", 10, 30),
        ("150mm", None, 15),
    ],
)
def test_depths(read, cell, upper, lower):
    rows = read(f"id;depth\n1;{cell}\n2;\n", [Column("id", INT, ""), DEPTH_CM])
    assert rows == {"id": [1, 2], "depth": [lower, None], "depth_from": [upper, None]}


def test_a_depth_s_own_unit_goes_before_its_column_s(read):
    rows = read("depth\n0.3\n20 cm\n", [DEPTH_CM], {"columns": {"depth": {"unit": "m"}}})
    assert rows["depth"] == pytest.approx([30, 20])


@pytest.mark.parametrize(
    ("cells", "message"), [("0-10\n05-Oct", "row 3.*no depth"), ("10\n-5", "row 3.*one sign")]
)
def test_doubtful_depths_are_refused(read, cells, message):
    with pytest.raises(InputError, match=message):
        read(f"depth\n{cells}\n", [DEPTH_CM])


def test_layers_follow_from_their_middles():
    np.testing.assert_array_equal(layers_around(np.array([22.5, 2.5, 10])), [[15, 0, 5], [30, 5, 15]])
    assert layers_around(np.array([10.0, 20, 30])) is None  # these are bottoms


def test_values_below_the_limit_of_detection(read):
    text = "carbon\n18\n<2\n< LOD\n"
    form = {"columns": {"carbon": {"unit": "g/kg"}}}
    assert read(text, [CARBON], form, censored=["carbon"])["carbon"] == [1.8, 0.1, 0]
    assert read(text, [CARBON], form | {"missing": ["< LOD"]}, censored=["carbon"])["carbon"] == [1.8, 0.1]


@pytest.mark.parametrize(
    ("cells", "form", "first"),
    [
        ("14-06-18\n27-08-18", {}, date(2018, 6, 14)),
        ("14.06.98", {}, date(1998, 6, 14)),
        ("14-Jun-18", {}, date(2018, 6, 14)),
        ("98-06-14", {}, date(1998, 6, 14)),
        ("18-06-14\n18-08-27", {"date_order": "ymd"}, date(2018, 6, 14)),
    ],
)
def test_years_of_two_digits(read, cells, form, first):
    assert read(f"day\n{cells}\n", [DAY], form)["day"][0] == first


def test_dates_that_fit_better_with_the_year_first_are_not_read_day_first(read):
    with pytest.raises(InputError, match='date_order = "ymd" for 2018-06-14'):
        read("day\n18-06-14\n18-08-27\n", [DAY])


def test_a_year_may_be_given_as_a_date(read):
    assert read("year\n03/04/2018\n05/06/2019\n", [YEAR])["year"] == [2018, 2019]
    dated = pd.DataFrame({"year": pd.to_datetime(["2018-06-14"])})
    assert read_table(dated, [YEAR], section="x")["year"].to_pylist() == [2018]
    with pytest.raises(InputError, match="'2010/11', which is not a number"):
        read("year\n2010/11\n", [YEAR])


@pytest.mark.parametrize(
    "text",
    [
        "id,carbon (g/kg)\n1,20\n",
        "id,Carbon [g kg-1]\n1,20\n",
        "id,carbon\n-,g/kg\n1,20\n",
        "id,carbon\n,[%]\n1,2\n",
    ],
)
def test_the_file_s_own_unit_is_used(read, text):
    assert read(text, [CARBON])["carbon"] == [2]


def test_a_stated_unit_goes_before_the_file_s_and_a_depth_in_brackets_is_none(read):
    assert read("carbon (g/kg)\n2\n", [CARBON], {"columns": {"carbon": {"unit": "%"}}})["carbon"] == [2]
    water = Column("awc", FLOAT, "", "mm")
    assert read("AWC (30 cm)\n50\n", [water], {"columns": {"awc": "AWC (30 cm)"}})["awc"] == [50]


def test_rounding_noise_lies_at_the_end_of_the_range(read):
    assert read("carbon\n-1e-9\n60.00001\n", [CARBON])["carbon"] == [0, 60]
    with pytest.raises(InputError, match="outside the possible"):
        read("carbon\n-0.01\n", [CARBON])


def test_a_code_for_zero_holds_in_its_own_column_alone(read):
    form = {"columns": {"x": {"zero": [-1, "Tr"]}}}
    assert read("id,x\n-1,-1\n2,tr\n", form=form) == {"id": [-1, 2], "x": [0, 0]}
