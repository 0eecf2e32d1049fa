import gzip
from datetime import date

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from soc_pipeline.core.errors import InputError
from soc_pipeline.core.schema import FLAG, FLOAT, INT, TEXT, Column
from soc_pipeline.sources.readers import delimited, request, table
from soc_pipeline.sources.readers.settings import TableFormat
from soc_pipeline.sources.readers.table import DATE, header, read_batches, read_table

ID = Column("id", INT, "")
X = Column("x", FLOAT, "")
DAY = Column("day", DATE, "")
ZONE = Column("zone", TEXT, "")
SOC = Column("soc", FLOAT, "", "t/ha", (0, 1500))


@pytest.mark.parametrize(
    ("text", "form", "expected"),
    [
        ("id;x\n1;2,5\n2;1,234\n", {}, [2.5, 1.234]),
        ("id,x\n1,1.234\n", {}, [1.234]),
        ("id;x;y\n1;1.234;0.5\n", {}, [1.234]),
        ("id;x;lat\n1;2,5;52.55\n", {}, [2.5]),
        ("id;x\n1;1.234\n2;1.234,5\n", {}, [1234, 1234.5]),
        ("id;x\n1;1.234\n2;2,5\n", {"decimal_mark": ","}, [1234, 2.5]),
        ('id,x\n1,"1,234"\n', {"decimal_mark": "."}, [1234]),
        ("id;x\n1;1'234.5\n2;\u22122.5\n3;1E-2\n", {}, [1234.5, -2.5, 0.01]),
        ("id,x\n1,-999.0\n2,nd\n3,.\n4,NA\n", {"missing": [-999, "nd"]}, [None] * 4),
        ("id   x\n 1   2.5 \n", {}, [2.5]),
        ("sep=;\nid;x\n1;2;\n", {}, [2]),
        ("id,x\r\n1,2\n  \n# checked\nid,x\r2,3", {}, [2, 3]),
        ("id,X,x\n1,2,3\n", {}, [3]),
        ("id,x,y\n1,2,3\n", {"columns": {"x": "Y"}}, [3]),
        ("id\tx\n1\t2\n".encode("utf-16"), {"encoding": "utf-16"}, [2]),
    ],
)
def test_numbers(read, text, form, expected):
    assert read(text, form=form)["x"] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id;x\n1;1.234\n", r"t.csv: column 'x', row 2 holds '1.234'.*decimal_mark"),
        ("id;x\n1;2,5\n2;1.234\n", r"row 3 holds '1.234'.*decimal_mark"),
        ("id;x;y\n1;1.234;2,5\n", r"'1.234'.*decimal_mark"),
        ('id,x\n1,"1,234"\n', r"'1,234'.*decimal_mark"),
        ("id;x\n1;2.5\n2;3.5\n3;2,5\n", r"row 4 holds '2,5'.*one mark"),
        ("Title\n\nid,x\n1,2\n\n2,< LOD\n", r"row 6 holds '< LOD'.*missing = \[\"< LOD\"\]"),
        ("id,x\n1,1e999\n", "infinite"),
        ("id,x\n1.5,2\n", r"column 'id', row 2 holds 1.5.*whole number"),
        ("id,x\n9007199254740993,2\n", "15 digits"),
        ("id,x\n1,2\n,3\n", r"column 'id', row 3 has no value"),
        ("id,x\n1,2\n2,2,5\n", "row 3 has 3 cells"),
        ("id,y,x\n1,2,3\n2,2\n", "row 3 has 2 cells"),
        ('id,x,note\n1,2,"open\n2,3,b\n', "row 2.*quotation marks"),
        ("id,x,x\n1,2,3\n", "2 columns 'x'"),
        ("id,y\n1,2\n", r"no column 'x'; its columns are id, y.*\[simus\]"),
        ("id,x\n", "no rows"),
        ("", "is empty"),
        ("id,x,région\n1,2,3\n".encode("cp1252"), "`encoding`"),
    ],
)
def test_refusals_name_the_place_and_the_remedy(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text, filled=["id"])


@pytest.mark.parametrize("name", ["t.parquet", "t.xlsx", "t.csv.gz"])
def test_a_file_of_another_type_than_its_name_is_refused(read, name):
    with pytest.raises(InputError, match=f"{name}: cannot be read"):
        read("id,x\n1,2\n", name=name)


def test_every_bad_column_is_reported_at_once(read):
    with pytest.raises(InputError) as refusal:
        read("id,x\na,b\n")
    assert len(refusal.value.args) == 2


def test_dates_that_leave_the_order_open_need_the_setting(read):
    text = "id,day\n1,03/04/2020\n"
    with pytest.raises(InputError, match=r"'03/04/2020'.*date_order"):
        read(text, [DAY])
    assert read(text, [DAY], {"date_order": "mdy"})["day"] == [date(2020, 3, 4)]
    assert read(text + "2,13/04/2020\n", [DAY])["day"][0] == date(2020, 4, 3)
    assert read("id,day\n1,03.04.2020\n", [DAY])["day"] == [date(2020, 4, 3)]


@pytest.mark.parametrize("days", ["13/04/2020\n04/13/2020", "20200101\n20210229", "2020-01-01\n06-07-18"])
def test_impossible_or_mixed_dates_are_refused(read, days):
    with pytest.raises(InputError, match=f"row 3 holds '{days.split()[1]}'"):
        read(f"day\n{days}\n", [DAY])


def test_units_are_converted_and_a_wrong_one_is_suggested(read):
    text = "id,Stock\n1,62390\n2,900000\n"  # the second is peat
    with pytest.raises(InputError, match=r"'Stock' \(soc\), row 2 holds 62390.*unit = \"kg/ha\""):
        read(text, [SOC], aliases={"soc": ["stock"]})
    assert read(text, [SOC], {"columns": {"soc": {"name": "stock", "unit": "kg/ha"}}})["soc"] == [62.39, 900]
    assert read(text, [SOC], aliases={"soc": ["stock"]}, units={"STOCK": "kg/ha"})["soc"] == [62.39, 900]
    with pytest.raises(InputError, match=r"missing = \[-999\]"):
        read("soc\n-999\n", [SOC])


def test_a_mapping_must_name_one_of_our_columns_and_one_of_the_files(read):
    assert read("id\n1\n", optional=["x"]) == {"id": [1]}
    with pytest.raises(InputError, match="no column 'y'"):
        read("id\n1\n", form={"columns": {"x": "y"}}, optional=["x"])
    with pytest.raises(InputError, match="'ex' is not one of our names"):
        read("id,x\n1,2\n", form={"columns": {"ex": "x"}})


def test_further_columns_are_numbers_only_if_all_their_values_are(read):
    text = "id;a;b;ok;old\n1;1;1;yes;7\n2;2,5;x;FALSE;\n"
    assert read(text, [ID, Column("ok", FLAG, "")], {"columns": {"new": "old"}}, further=True) == {
        "id": [1, 2],
        "ok": [True, False],
        "new": [7, None],
        "a": [1, 2.5],
        "b": ["1", "x"],
    }


def test_na_is_a_label_only_in_a_key(read):
    assert read("id,zone\n1,NA\n", [ID, ZONE])["zone"] == [None]
    assert read("id,zone\n1,NA\n", [ID, ZONE], filled=["zone"])["zone"] == ["NA"]


def test_a_data_frame_keeps_its_rows():
    frame = pd.DataFrame({"ID": [1.0, None], "zone": [12.0, None], "x": ["2,5", None]})
    rows = read_table(frame, [ID, ZONE, X], section="simus").to_pydict()
    assert rows == {"id": [1, None], "zone": ["12", None], "x": [2.5, None]}


def test_headers_reach_no_sql(read):
    name = "x'); select 1; --"
    assert read(f"id,{name}\n" + "1,2\n" * 2000, form={"columns": {"x": name}})["x"] == [2] * 2000


def test_the_header_is_found_below_a_title_without_hints(tmp_path):
    (tmp_path / "t.csv").write_text("Survey;;\n;;\nplot;1981;1988\n1;1,5;2,5\n")
    assert header(tmp_path / "t.csv") == ["plot", "1981", "1988"]


def test_two_sheets_with_the_table_need_the_setting(tmp_path):
    book = openpyxl.Workbook()
    for name, value in (("old", 1.234), ("new", 2.345)):
        sheet = book.create_sheet(name)
        for row in (["id", "x"], [1, value], [2, "2,5"]):
            sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match=r"Set sheet = \"old\", or to \"new\""):
        read_table(tmp_path / "t.xlsx", [X], section="simus")
    rows = read_table(tmp_path / "t.xlsx", [X], TableFormat(sheet="new"), section="simus")
    assert rows["x"].to_pylist() == [2.345, 2.5]


@pytest.mark.parametrize(
    ("module", "limit"),
    [(request, "MAX_FILE_GB"), (delimited, "MAX_LINE_CHARACTERS"), (table, "MAX_ROWS_AT_ONCE")],
)
def test_limits_are_enforced(read, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 1e-9 if "GB" in limit else 1)
    with pytest.raises(InputError, match="limit"):
        read("id,x\n1,2\n2,3\n")


def test_a_stray_cell_far_from_the_table_is_refused_before_the_sheet_is_loaded(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD5000"] = "x", 1
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="stray cells"):
        read_table(tmp_path / "t.xlsx", [X], section="simus")


def test_parquet_columns_that_hold_neither_numbers_nor_text(tmp_path):
    path = tmp_path / "t.parquet"
    pd.DataFrame({"id": [1], "x": [[1.0]], "wkb": [b"\xff"], "zone": pd.Categorical(["a"])}).to_parquet(path)
    assert read_table(path, [ID], section="simus", further=True).to_pydict() == {"id": [1], "zone": ["a"]}
    with pytest.raises(InputError, match="column 'x' holds list"):
        read_table(path, [X], section="simus")


class TestFarIntoALongFile:
    """Past the sample, and past pieces that the caller already has."""

    ROWS = 6000
    TOP = "id;x;zone\n" + "".join(f"{i};{i}.5;a\n" for i in range(ROWS))

    @pytest.fixture(autouse=True)
    def small_pieces(self, monkeypatch):
        monkeypatch.setattr(delimited, "PIECE_CHARACTERS", 10_000)

    def test_it_comes_in_pieces(self, tmp_path):
        (tmp_path / "[a].csv").write_text(f"Title\n\n{self.TOP};;\n\n{self.ROWS};NA;NA\n", newline="\r\n")
        pieces = list(read_batches([tmp_path / "[a].csv"], [ID, X, ZONE], section="epic", threads=2))
        assert len(pieces) > 1
        assert pa.concat_tables(pieces)["id"].to_pylist() == list(range(self.ROWS + 1))

    @pytest.mark.parametrize(
        "end", ["  \n6000;1;a\n", "id;x;zone\n6000;1;a\r\n", '6000; "1"; "a"\n', '6000;1;  "a"\n']
    )
    def test_an_oddity_loses_and_repeats_no_row(self, read, end):
        rows = read(self.TOP + end, [ID, X, ZONE])
        assert rows["id"] == list(range(self.ROWS + 1))
        assert set(rows["zone"]) == {"a"}

    @pytest.mark.parametrize(
        "end", ["1;2,5;a\n", "1;1,234;a\n", "1.5;2;a\n", "1;2", "1;2;a;b\n", '1;2;"a\n2;3;b\n', "1;inf;a\n"]
    )
    def test_a_fault_is_placed(self, read, end):
        with pytest.raises(InputError, match=f"row {self.ROWS + 2}"):
            read(self.TOP + end)

    def test_a_late_word_makes_a_further_column_text(self, read):
        assert read(self.TOP, [ID], further=True)["x"][0] == 0.5
        assert read(self.TOP + "1;high;a\n", [ID], further=True)["x"][0] == "0.5"

    def test_a_point_among_decimal_commas_is_refused(self, read):
        with pytest.raises(InputError, match=f"row {self.ROWS + 2}.*decimal_mark"):
            read(self.TOP.replace(".", ",") + "1;1.234;a\n")

    def test_earlier_rows_are_never_reinterpreted(self, read):
        with pytest.raises(InputError, match=r"1\.234,5"):
            read("id,x\n" + "1,1.234\n" * self.ROWS + '2,"1.234,5"\n')

    def test_decimals_after_whole_numbers_are_kept(self, read):
        assert read("id;x\n" + "1;2\n" * self.ROWS + "1;2,5\n")["x"][-1] == 2.5

    @pytest.mark.parametrize("lost", [4, 100, 5000])
    def test_a_download_cut_short_is_refused(self, read, lost):
        with pytest.raises(InputError, match="complete"):
            read(gzip.compress(self.TOP.encode())[:-lost], name="t.csv.gz")


def test_a_workbook_s_error_cell_is_no_empty_cell(tmp_path):
    book = openpyxl.Workbook()
    for row in (["id", "x"], [1, "#N/A"], [2, "#DIV/0!"]):
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="column 'x', row 3 holds '#DIV/0!'"):
        read_table(tmp_path / "t.xlsx", [ID, X], section="simus")


class TestManySmallFiles:
    """They are parsed as one, and must give what each gives alone."""

    @pytest.fixture
    def paths(self, tmp_path):
        paths = [tmp_path / f"{n}.csv" for n in range(6)]
        for n, path in enumerate(paths):
            path.write_text(f"id,x,zone\n{n},{n}.5,a\n\n# a remark\n{n},1,b")
        return paths

    def rows(self, paths):
        pieces = list(read_batches(paths, [ID, X, ZONE], section="epic", file_column="file"))
        return len(pieces), pa.concat_tables(pieces)

    @pytest.mark.parametrize(
        ("odd_one", "n_pieces"),
        [("id,x,zone\n3,1,a\n", 1), ("x;zone;id\n1;a;3\n", 3), ('id,x,zone\n3,1,"a\nb"\n3,2,c\n', 6)],
    )
    def test_each_row_keeps_its_file(self, paths, odd_one, n_pieces):
        paths[3].write_text(odd_one)
        count, rows = self.rows(paths)
        assert count == n_pieces
        whole = read_table(paths, [ID, X, ZONE], section="epic", file_column="file")
        assert rows.to_pydict() == whole.to_pydict()
        assert rows["file"] == rows["id"]

    @pytest.mark.parametrize(
        ("body", "message"),
        [("3,1,a\n3,much,a\n", "column 'x', row 3"), ("", "has no rows"), ('3,1,"a\n', "row 2")],
    )
    def test_a_fault_is_placed_in_its_own_file(self, paths, body, message):
        paths[3].write_text(f"id,x,zone\n{body}")
        with pytest.raises(InputError, match=f"3.csv: {message}"):
            self.rows(paths)


@pytest.mark.parametrize("again", ['"id","x"\n', " id , x ,\n", "\ufeffid,x\n"])
def test_a_header_may_come_again_in_other_quotes_or_padding(read, again):
    assert read(f"id,x\n1,2\n{again}2,3\n") == {"id": [1, 2], "x": [2, 3]}


def test_a_remark_of_several_lines_may_hold_commas_but_no_row(read):
    assert read('id,x,remark\n1,2,"wet\nstony, steep, cold"\n2,3,\n') == {"id": [1, 2], "x": [2, 3]}
    with pytest.raises(InputError, match="row 2 opens a quotation"):
        read('id,x,remark\n1,2,"wet\n2,3,dry"\n')
