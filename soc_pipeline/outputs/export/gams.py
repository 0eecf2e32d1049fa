"""GAMS include text, and the symbols that it shares with GDX."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from soc_pipeline.core.text import inert
from soc_pipeline.outputs.export.csv_text import seven_digits, write_rows
from soc_pipeline.outputs.export.sheets import Contents, Sheet

PREFIX = "soc_"  # keeps our symbols apart from those of the model that includes them
LABELS = "soc_labels.csv"
MAX_LABEL, MAX_TEXT = 63, 255  # GAMS's limits, in characters
# Printable ASCII, less quotes and what GAMS may act on while it reads a line: % $ \ and the comma.
_UNSAFE = re.compile(r"""[^ -~]|["'%$\\,]""")


def gams_labels(texts: Iterable[str], reserved: Collection[str]) -> dict[str, str]:
    """Each text itself if GAMS can hold it and tell it from the others; or else its likeness and a digest.

    GAMS ignores case, across all sets. `reserved` texts keep their spelling whatever they resemble.
    """
    distinct = dict.fromkeys([*reserved, *texts])
    alike = Counter(text.lower() for text in distinct)

    def label(text: str) -> str:
        plain = 0 < len(text) <= MAX_LABEL and text == text.strip() and not _UNSAFE.search(text)
        if text in reserved or (plain and alike[text.lower()] == 1):
            return text
        likeness = _UNSAFE.sub("_", gams_text(text))[: MAX_LABEL - 11].strip()
        digest = hashlib.sha256(text.encode()).hexdigest()
        while True:
            made = f"{likeness}_{digest[:10]}"
            if not alike[made.lower()]:
                alike[made.lower()] = 1
                return made
            digest = hashlib.sha256(digest.encode()).hexdigest()

    return {text: label(text) for text in distinct}


def gams_text(text: str) -> str:
    """Explanatory text that is safe between double quotes and in a comment."""
    bare = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return _UNSAFE.sub(lambda found: found[0] if found[0] in ",'" else "_", bare)[:MAX_TEXT]


@dataclass(frozen=True)
class Symbols:
    """The sets of an export, and the GAMS label of each of their elements."""

    sets: dict[str, dict[str, str]]  # by name: each element's text, with its description
    labels: dict[str, str]  # by text, in the order in which GAMS first meets them

    @classmethod
    def of(cls, contents: Contents) -> "Symbols":
        # Years come first, so that ord() and lags work on them even if a SimU's id looks like one.
        timeline = contents.timeline
        sets = {"year": dict.fromkeys(map(str, timeline.ends), "")}
        sets["adoption_year"] = dict.fromkeys(map(str, timeline.adoption_years), "")
        for sheet in contents.sheets:
            sets[f"{sheet.name}_item"] = sheet.items
        reserved = dict.fromkeys(text for elements in sets.values() for text in elements)
        for sheet in contents.sheets:
            for rows in sheet.pieces():
                for key in sheet.keys:
                    texts = pc.unique(rows[key]).cast(pa.string()).to_pylist()
                    sets.setdefault(key, {}).update(dict.fromkeys(texts, ""))
        sets["about"] = {f"note_{i}": sentence for i, sentence in enumerate(contents.about, 1)}
        return cls(sets, gams_labels((text for elements in sets.values() for text in elements), reserved))

    def elements(self, name: str) -> Iterator[tuple[str, str]]:
        """Labels with their explanatory text, which recalls the original of a label that was changed."""
        for text, description in self.sets[name].items():
            label = self.labels[text]
            explanation = description or (text if label != text else "")
            yield label, explanation and gams_text(explanation)


def relabelled(key: pa.ChunkedArray, labels: Mapping[str, str] | Mapping[str, int]) -> pa.Array:
    """A column of keys, with each one's label in its place."""
    coded = key.combine_chunks().dictionary_encode()
    texts = coded.dictionary.cast(pa.string()).to_pylist()
    kind = pa.scalar(next(iter(labels.values()))).type  # which an empty column would not show
    return pa.array([labels[text] for text in texts], kind).take(coded.indices)


def domain(sheet: Sheet) -> list[str]:
    """The sets over which a sheet's parameter is declared."""
    return [PREFIX + name for name in (*sheet.keys, f"{sheet.name}_item")]


def write_labels(symbols: Symbols, folder: Path) -> None:
    """The way back from labels that had to be changed."""
    changed = {text: label for text, label in symbols.labels.items() if text != label}
    if changed:
        rows = pa.table({"label": list(changed.values()), "original": list(changed)})
        csv.write_csv(inert(rows), folder / LABELS)


def write_gams(contents: Contents, symbols: Symbols, folder: Path) -> None:
    """The sets, and a file for each sheet, so that a model includes only what it needs."""
    header = "".join(f"* {gams_text(sentence)}\n" for sentence in contents.about)
    with (folder / "soc_sets.gms").open("w", encoding="ascii", newline="\n") as sets:
        sets.write(f"{header}$offListing\n")
        for name in symbols.sets:
            sets.write(f"Set {PREFIX}{name} /\n")
            sets.writelines(
                f'"{label}" "{text}"\n' if text else f'"{label}"\n' for label, text in symbols.elements(name)
            )
            sets.write("/;\n")
        sets.write("$onListing\n")
    for sheet in contents.sheets:
        with (folder / f"{PREFIX}{sheet.name}.gms").open("wb") as file:
            file.write(f"{header}* Include soc_sets.gms first. NA is unknown.\n".encode())
            _write_table(sheet, symbols, file, exact=sheet is not contents.responses)


def _write_table(sheet: Sheet, symbols: Symbols, file: BinaryIO, exact: bool) -> None:
    declaration = f'{PREFIX}{sheet.name}({", ".join(domain(sheet))}) "{sheet.description}"'
    if not any(len(rows) for rows in sheet.pieces()):  # a table needs a row
        file.write(f"$onEmpty\nParameter {declaration} / /;\n".encode())
        return
    heading = "dummy," * len(sheet.keys) + ",".join(f'"{column.name}"' for column in sheet.values)
    file.write(f"$offListing\n$offDigit\nTable {declaration}\n$onDelim\n{heading}\n".encode())

    def cells(rows: pa.Table) -> pa.Table:
        keys = {key: relabelled(rows[key], symbols.labels) for key in sheet.keys}
        values = {c.name: rows[c.name] if exact else seven_digits(rows[c.name]) for c in sheet.values}
        return pa.table(keys | values)

    write_rows(sheet.pieces(), cells, file, header=False, unknown="NA")
    file.write(b"$offDelim\n;\n$onListing\n")
