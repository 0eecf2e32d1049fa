"""Which files a folder stands for, and what kind of file each is."""

import gzip
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from soc_pipeline.core.errors import InputError

PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".gz")
TABLE_SUFFIXES = (*TEXT_SUFFIXES, *PARQUET_SUFFIXES, *WORKBOOK_SUFFIXES)
# Data that we cannot read. A folder's files of these kinds are refused by name, and not passed over.
_FOREIGN_SUFFIXES = (".zip", ".7z", ".bz2", ".xz", ".zst", ".grib", ".grb", ".rds", ".feather", ".xlsb")
NETCDF = "a NetCDF or HDF5 file"
UNREADABLE = (OSError, EOFError, zlib.error)  # what reading a damaged file raises, packed or not


class FileFormat(NamedTuple):
    start: bytes  # a pattern for the file's first bytes
    name: str
    remedy: str = "Export its table as CSV."
    suffixes: tuple[str, ...] = ()  # the table reader reads it, if its name ends in one of these


_FORMATS = (
    FileFormat(rb"PAR1", "a Parquet file", "Rename it to end in .parquet.", PARQUET_SUFFIXES),
    FileFormat(
        rb"PK\x03\x04",
        "a zip archive or a workbook",
        "Unpack an archive, or rename a workbook to end in .xlsx.",
        WORKBOOK_SUFFIXES,
    ),
    FileFormat(
        rb"\xd0\xcf\x11\xe0", "an old Office file", "Rename a workbook to end in .xls.", WORKBOOK_SUFFIXES
    ),
    FileFormat(rb"\x1f\x8b", "compressed by gzip", "Unpack it, or add .gz to the name of a text file."),
    FileFormat(
        rb"7z\xbc\xaf|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|Rar!|.{257}ustar", "an archive", "Unpack it."
    ),
    FileFormat(rb"CDF[\x01\x02\x05]|\x89HDF", NETCDF),
    FileFormat(rb"GRIB...[\x00-\x02]", "a GRIB file", "Download it as NetCDF instead."),
    FileFormat(rb"II[*+]\x00|MM\x00[*+]", "a TIFF raster"),
    FileFormat(rb"\x00\x00\x27\x0a", "a shapefile"),
    FileFormat(rb"\x03.[\x01-\x0c][\x01-\x1f]", "a dBase table"),
    FileFormat(rb"SQLite format 3", "a GeoPackage or another SQLite database"),
    FileFormat(rb"....Standard (Jet|ACE) DB", "an Access database"),
    FileFormat(rb"RD[AX]\d\n|X\n\x00\x00\x00", "a data file of R"),
    FileFormat(rb"<stata_dta>|\$FL[23]", "a data file of Stata or SPSS"),
    FileFormat(rb"ARROW1", "an Arrow file", "Save it as Parquet."),
    FileFormat(rb"%PDF", "a PDF document"),
    FileFormat(rb"(?i:\s*<(!doctype|html))", "a web page", "Download the table itself, as CSV."),
    FileFormat(rb"\s*<\?xml", "an XML file"),
    FileFormat(rb'\s*(\[\s*)?\{\s*"', "a JSON or GeoJSON file"),
    FileFormat(rb"version https://git-lfs", "a pointer of Git LFS", "Fetch the data with `git lfs pull`."),
)


def _format(path: Path) -> FileFormat | None:
    # A file that cannot be opened is for its reader to report.
    with suppress(*UNREADABLE), opener(path)(path, "rb") as file:
        start = file.read(300)
        return next((each for each in _FORMATS if re.match(each.start, start, re.DOTALL)), None)
    return None


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def opener(path: Path) -> Callable:
    """`open`, or what takes its place for a packed file."""
    return gzip.open if is_gzipped(path) else open


def format_of(path: Path) -> str | None:
    """What the file's first bytes show it to be, as in "a shapefile". Plain text has no such mark."""
    found = _format(path)
    return found.name if found else None


def refuse_foreign(path: Path) -> None:
    """Refuse a file that is no table, or not the kind of table that its name says."""
    if (found := _format(path)) and path.suffix.lower() not in found.suffixes:
        raise InputError(f"{path}: is {found.name}, which cannot be read as a table here. {found.remedy}")


def files_under(folder: Path, _above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every visible file in and below a folder, also through links. Only a link that loops is passed over."""
    if (real := folder.resolve()) in _above:
        return
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        raise InputError(f"{folder}: cannot be listed ({error.strerror}). Make it readable.") from None
    for entry in entries:
        # Hidden files and Excel's lock files carry the suffix of the file that they belong to.
        if entry.name.startswith((".", "~$")):
            continue
        if entry.is_dir():
            yield from files_under(entry, _above | {real})
        elif entry.exists():
            yield entry
        else:
            raise InputError(f"{entry}: is a link to nothing. Mend the link, or remove it.")


def unfolded(paths: Iterable[Path], suffixes: Collection[str] = TABLE_SUFFIXES) -> list[Path]:
    """The paths, with each folder replaced by the data files in it and below it."""
    files = set()
    for path in paths:
        if not path.is_dir():
            files.add(path)
            continue
        data = [file for file in files_under(path) if file.suffix.lower() in (*suffixes, *_FOREIGN_SUFFIXES)]
        if not data:
            raise InputError(f"{path}: holds no file that ends in {', '.join(suffixes)}. Correct the path.")
        names = {file.name for file in data}
        files.update(file for file in data if not _is_unpacked(file, names, suffixes))
    return sorted(files)


def _is_unpacked(file: Path, names: set[str], suffixes: Collection[str]) -> bool:
    """Whether it is a zip archive whose data files, if it has any, are among those of the folder."""
    if file.suffix.lower() == ".zip":
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
            packed = [member for member in map(Path, archive.namelist()) if not member.name.startswith(".")]
            return all(member.name in names for member in packed if member.suffix.lower() in suffixes)
    return False


@contextmanager
def plain_name(path: Path, sidecars: Iterable[Path] = ()) -> Iterator[Path]:
    """The path, or a link to it beside links to its sidecars, if it has what C libraries misread.

    That is a backslash, bytes beyond UTF-8, or the `!` and `;` that GDAL takes for parts of a URL.
    """
    if not re.search("[!;\\\\\ud800-\udfff]", path.absolute().as_posix()):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        for file in (path, *sidecars):
            Path(folder, "input" + file.name.removeprefix(path.stem)).symlink_to(file.absolute())
        yield Path(folder, f"input{path.suffix}")


def printable(name: object) -> str:
    """A file's name as text that a table can hold, also if its bytes are not UTF-8."""
    return str(name).encode(errors="replace").decode()
