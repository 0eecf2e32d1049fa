import math
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from soc_pipeline.core.errors import InputError
from soc_pipeline.sources.epic.fixed_width import read_annual

TITLE = "\n    EPIC1102 test build\n\n\n        1   1   0\n"
ANN = TITLE + (
    " RUN   YR    TMX     RSDC     YOC    NPPC\n"
    "    11980   11.48 4993.26    0.0010218.28\n"
    "    11981  -12.67********    1.50 9210.63\n"
    "    11982   14.20     NaN    2.25 6485.33\n"
)


def parse(folder, text):
    path = folder / "run.ANN"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_annual(path)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "  \n", "\n\n"])
def test_touching_values_and_asterisks(tmp_path, newline):
    file = parse(tmp_path, ANN.replace("\n", newline))
    assert file.years() == [1980, 1981, 1982]
    assert file.numbers("YOC") == [0, 1.5, 2.25]
    assert file.numbers("NPPC") == [10218.28, 9210.63, 6485.33]
    np.testing.assert_equal(file.numbers("RSDC"), [4993.26, math.nan, math.nan])
    assert not file.cut_short


def test_values_that_touch_in_every_row(tmp_path):
    file = parse(tmp_path, " RUN   YR    TMX     RSDC    NPPC\n    11980   11.4814993.2610218.28\n")
    assert [file.numbers(name) for name in ("TMX", "RSDC", "NPPC")] == [[11.48], [14993.26], [10218.28]]
    file = parse(tmp_path, "  YR  RT#    OCPD     TOC\n 1980   140000.00    66.8\n")
    assert file.numbers("OCPD") == [40000]


def test_a_file_cut_anywhere_gives_only_whole_rows(tmp_path):
    for length in range(ANN.index("    11980"), len(ANN) + 1):
        file = parse(tmp_path, ANN[:length])
        values = file.numbers("NPPC") if file.rows else []
        assert values == [10218.28, 9210.63, 6485.33][: len(values)]
        assert len(values) >= ANN[ANN.index("    11980") : length].count("\n")


def test_short_crop_codes(tmp_path):
    file = parse(tmp_path, "  YR  RT# CPNM   YLDG \n 1980   1 RYE    1.500\n 1981   2 WWHT  12.250\n")
    assert (file.text("CPNM"), file.numbers("YLDG")) == (["RYE", "WWHT"], [1.5, 12.25])


@given(st.integers(8, 14), st.integers(0, 1), st.integers(1, 5), st.integers(0, 2**32))
def test_any_width_reads_back(tmp_path_factory, width, padding, years, seed):
    rng = np.random.default_rng(seed)
    values = np.floor(10 ** rng.uniform(0, width - 1, (years, 6))) / 100
    names = ["A", "BB", "CCC", "DDDD", "E", "FF"]
    text = " RUN   YR" + "".join(name.rjust(width - padding).ljust(width) for name in names) + "\n"
    for year, row in enumerate(values, 1980):
        text += f"    1{year}" + "".join(f"{value:{width}.2f}" for value in row) + "\n"
    file = parse(tmp_path_factory.mktemp("width"), text)
    np.testing.assert_array_equal(np.transpose([file.numbers(name) for name in names]), values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ANN.replace("   11.48", "  11.48"), "line 7 does not line up"),
        (ANN.replace("   11.48 4993.26", "  11.48  4993.26"), "line 7 does not line up"),
        (ANN.replace("1.50", "1,50"), "line 8, column YOC: '1,50' is not a number"),
        (ANN.replace("11981", "1****"), "line 8, column YR"),
        ("simu,year\n1,1980\n", "no header line"),
    ],
)
def test_damage_is_refused_by_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        file = parse(tmp_path, text)
        file.years()
        file.numbers("YOC")


def test_fuzzed_files_are_read_or_refused_by_name(tmp_path):
    rng = random.Random(0)
    refused = 0
    for _ in range(500):
        damaged = bytearray(ANN.encode())
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(damaged))
            damaged[at : at + rng.choice([0, 1, 1, 9])] = rng.choice(
                [b"", b" ", b"*", b"\n", rng.randbytes(1)]
            )
        try:
            file = parse(tmp_path, bytes(damaged))
            if file.rows:
                assert len(file.years()) == len(file.numbers("NPPC"))
        except InputError as error:
            assert str(error).startswith(str(tmp_path / "run.ANN"))
            refused += 1
    assert 100 < refused < 466


@pytest.mark.parametrize("kind", ["ACM", "ACY", "ANN"])
def test_second_build_agrees_with_splitting_on_blanks(reference, kind):
    path = reference / f"epic/formats/epic1102_build1985/1001.{kind}"
    names, *rows = (line.split() for line in path.read_text().splitlines()[10:])
    file = read_annual(path)
    for name, cells in zip(names, zip(*rows, strict=True), strict=True):
        assert file.text(name) == list(cells)


def test_apex_is_refused(reference):
    with pytest.raises(InputError, match="APEX"):
        read_annual(reference / "epic/third_party/apex/001RUN.ACY")
