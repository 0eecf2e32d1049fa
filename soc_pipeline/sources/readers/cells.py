"""From cells to numbers, labels and flags. What could be read in two ways is refused."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from soc_pipeline.sources.readers.labels import label
from soc_pipeline.sources.readers.settings import TableFormat, as_toml

NOT_AVAILABLE = ("NA", "N/A", "n/a", "#N/A", "NULL", "null")
NOT_A_NUMBER = (*NOT_AVAILABLE, "NaN", "nan", "None", "na", "n.a.", ".", "*", "-")
CODED_TEXT = pa.dictionary(pa.int32(), pa.string())
OTHER_MARK = {".": ",", ",": "."}
_FLAGS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0"), False),
}


class BadCell(Exception):
    """A cell, by its index, and what is wrong with it."""

    def __init__(self, index: int, problem: str) -> None:
        self.index, self.problem = index, problem


class NotANumber(BadCell):
    """A cell that holds a word where a number is wanted."""


def first(mask: pa.Array) -> int | None:
    """The index of the first true value."""
    return pc.index(mask, True).as_py() if pc.any(mask).as_py() else None


def is_text(values: pa.Array) -> bool:
    kind = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
    return kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary())


def as_text(values: pa.Array) -> pa.Array:
    """Any cells as text. Whole numbers lose their `.0`."""
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
        with suppress(pa.ArrowInvalid):
            values = values.cast(pa.int64())
    return values if values.type == pa.string() else values.cast(pa.string())


def clean(values: pa.Array, missing: Iterable[str]) -> pa.Array:
    """As text without padding; null where it is empty or says that it is missing."""
    text = pc.utf8_trim_whitespace(as_text(values))
    return pc.if_else(pc.is_in(text, pa.array(["", *missing])), None, text)


def by_spelling(
    values: pa.Array, missing: Iterable[str], read: Callable[[str], object], kind: pa.DataType
) -> pa.Array:
    """`read` of each cell that has a value, called once for each spelling. It may raise `ValueError`."""
    coded, absent, results = values.dictionary_encode(), {"", *missing}, []
    for code, text in enumerate(as_text(coded.dictionary).to_pylist()):
        try:
            results.append(None if text is None or text.strip() in absent else read(text.strip()))
        except ValueError as error:
            raise BadCell(
                pc.index(coded.indices, code).as_py(), f"holds {text.strip()[:60]!r}{error}"
            ) from None
    return pa.array(results, kind).take(coded.indices)


def labels(values: pa.Array, missing: Iterable[str]) -> pa.Array:
    """The cells' labels, as a dictionary."""
    return by_spelling(values, missing, lambda text: label(text) or None, CODED_TEXT)


def flags(values: pa.Array, missing: Iterable[str]) -> pa.Array:
    def flag(text: str) -> bool:
        if text.lower() not in _FLAGS:
            raise ValueError(". Write true or false.")
        return _FLAGS[text.lower()]

    return by_spelling(values, missing, flag, pa.bool_())


def _characters(text: pa.Array) -> bytes:
    """All the cells run together. Looking through these is far quicker than matching each cell."""
    characters = text.buffers()[2]
    return characters.to_pybytes() if characters else b""


def _has_only_digits(characters: bytes, marks: str) -> bool:
    """Whether there is nothing besides digits, signs, exponents and these marks."""
    return not characters.translate(None, f"0123456789+-eE{marks}".encode())


def _plain(mark: str) -> str:
    return rf"^[+-]?(\d+[{mark}]?\d*|[{mark}]\d+)([eE][+-]?\d+)?$"


def _grouped(mark: str) -> str:
    return rf"^[+-]?[1-9]\d{{0,2}}([{OTHER_MARK[mark]}]\d{{3}})+([{mark}]\d*)?$"


class NumberReader:
    """Reads one file's numbers, and learns from them which mark is the decimal one.

    `1.5` proves a decimal point, and `1.234,5` also that points separate thousands. `1.234` proves
    nothing: it follows its column, or else its file, and is refused if they leave a doubt.
    """

    def __init__(
        self, form: TableFormat, delimiter: str, sample: list[list[str]], wordy: list[int], missing: list[str]
    ) -> None:
        """All columns of the `sample` are evidence, except the labels and dates at the places `wordy`."""
        self.form, self.missing = form, missing
        # Where decimal commas are the custom, so are semicolons or tabs between cells.
        self.presumed = set() if delimiter in (";", "\t") else {"."}
        self.proven: dict[str, set[str]] = {}  # decimal marks, by column
        self.used: dict[str, str] = {}  # the mark with which a column's earlier rows were read
        # Each column's next cells, and the mark beside which they hold only digits, if that is known.
        self.prepared: dict[str, tuple[pa.Array, str | None]] = {}
        self.grouping: set[str | None] = {form.decimal_mark}  # decimal marks whose numbers may group digits
        if not self.presumed or "," in "".join(chain.from_iterable(sample)):
            evidence = {cell for row in sample for at, cell in enumerate(row) if at not in wordy}
            self._learn("", self._tidy(pa.array(evidence, pa.string())))

    def _mark(self, column: str) -> str | None:
        """The mark that is stated or that the column has had so far; else the file's, if it has just one."""
        marks = set().union(*self.proven.values()) or self.presumed
        return self.form.decimal_mark or self.used.get(column) or (min(marks) if len(marks) == 1 else None)

    def _tidy(self, values: pa.Array) -> pa.Array:
        """Like `clean`, and without a typographic minus or the spaces and apostrophes between thousands."""
        text = clean(values, self.missing)
        if _has_only_digits(_characters(text), ".,"):
            return text
        text = pc.replace_substring(text, "\u2212", "-")
        spaced = pc.match_substring_regex(text, "^[+-]?\\d{1,3}([ '\u00a0\u202f\u2019]\\d{3})+([.,]\\d*)?$")
        if first(spaced) is None:
            return text
        return pc.if_else(spaced, pc.replace_substring_regex(text, r"[^\d.,-]", ""), text)

    def _learn(self, column: str, text: pa.Array) -> None:
        marked = text.filter(pc.match_substring_regex(text, "[.,]")).unique()
        telling = marked.filter(pc.invert(pc.match_substring_regex(marked, r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$")))
        for mark in OTHER_MARK:
            if first(pc.match_substring_regex(telling, _grouped(mark))) is not None:
                self.grouping.add(mark)
            elif first(pc.match_substring_regex(telling, _plain(mark))) is None:
                continue
            self.proven.setdefault(column, set()).add(mark)

    def prepare(self, column: str, values: pa.Array) -> None:
        """Take in a column's next cells. Every column is prepared before any is read, as each is evidence."""
        text, mark = as_text(values), self._mark(column) or ""
        if not (is_plain := _has_only_digits(_characters(text), mark)):
            text = self._tidy(text)
            if not (is_plain := _has_only_digits(_characters(text), mark)):
                self._learn(column, text)
        self.prepared[column] = text, mark if is_plain else None

    def read(self, column: str, words: Mapping[str, int], censored: bool) -> pa.Array:
        """The prepared cells as numbers. `words` gives the values of any, in lower case, that stand for one.

        If the column is `censored`, `<2` is half of 2, which is the usual stand-in for a concentration
        below the limit of detection. `< LOD` does not state the limit, and is zero.
        """
        (text, only_mark), mark = self.prepared.pop(column), self._mark(column) or ""
        characters = _characters(text)
        if only_mark == mark or _has_only_digits(characters, mark):
            with suppress(pa.ArrowInvalid):  # a cell such as `-` or `1.234.567`
                numbers = (pc.replace_substring(text, ",", ".") if mark == "," else text).cast(pa.float64())
                if mark and mark.encode() in characters:
                    self.used[column] = mark
                return numbers
        text = self._tidy(text)
        if words:
            which = pc.index_in(pc.utf8_lower(text), pa.array(list(words)))
            text = pc.coalesce(pa.array(map(str, words.values())).take(which), text)
        if not censored:
            return self._read_checked(column, text)
        limits = pc.replace_substring_regex(
            pc.replace_substring_regex(text, r"^<\s*[A-Za-z].*", "0"), r"^<=?\s*", ""
        )
        return pc.multiply(
            self._read_checked(column, limits), pc.if_else(pc.starts_with(text, "<"), 0.5, 1.0)
        )

    def _read_checked(self, column: str, text: pa.Array) -> pa.Array:
        """Tidy text as numbers, after holding every cell to the patterns that the column's mark allows."""
        self._learn(column, text)
        own = sorted(self.proven.get(column, ()))
        commonest = max(own, key=lambda mark: pc.sum(pc.match_substring(text, mark)).as_py(), default=None)
        mark = self.form.decimal_mark or self.used.get(column) or commonest or self._mark(column) or ""
        valid = pc.match_substring_regex(text, _plain(mark) if mark else r"^[+-]?\d+([eE][+-]?\d+)?$")
        if mark in self.grouping:
            valid = pc.or_(valid, pc.match_substring_regex(text, _grouped(mark)))
        if (at := first(pc.invert(valid))) is not None:
            raise self._fault(text, at, mark)
        if mark:
            if first(pc.match_substring_regex(text, "[.,]")) is not None:
                self.used[column] = mark
            text = pc.replace_substring(pc.replace_substring(text, OTHER_MARK[mark], ""), ",", ".")
        return text.cast(pa.float64())

    def _fault(self, text: pa.Array, at: int, mark: str) -> BadCell:
        any_number = "|".join(pattern(each) for pattern in (_plain, _grouped) for each in OTHER_MARK)
        if (word_at := first(pc.invert(pc.match_substring_regex(text, any_number)))) is not None:
            word = text[word_at].as_py()
            return NotANumber(
                word_at,
                f"holds {word[:60]!r}, which is not a number. Correct it or, if it stands for a missing "
                f"value, set missing = {as_toml([*self.form.missing, word])}.",
            )
        cell = text[at].as_py()
        if mark and not re.match(_grouped(mark), cell):
            return NotANumber(
                at, f"holds {cell!r}, but the decimal mark is otherwise '{mark}'. Use one mark throughout."
            )
        likely = mark or next(each for each in cell if each in OTHER_MARK)
        return BadCell(
            at,
            f"holds {cell!r}, whose mark could be decimal or separate thousands. "
            f'Set decimal_mark = "{likely}" or decimal_mark = "{OTHER_MARK[likely]}".',
        )
