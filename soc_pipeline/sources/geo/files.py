"""The files behind a map: those to open, and every other that GDAL then reads."""

import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from html import unescape
from pathlib import Path

from soc_pipeline.core.errors import InputError
from soc_pipeline.core.settings import Paths
from soc_pipeline.sources.readers.paths import files_under, plain_name

MapFiles = Mapping[Paths, Sequence[Path]]  # the files to open, by the `path` setting as it was typed

RASTER_SUFFIXES = (".tif", ".tiff", ".vrt", ".rst", ".img", ".asc", ".nc", ".bil", ".grd", ".sdat", ".jp2")
VECTOR_SUFFIXES = (".gpkg", ".shp", ".geojson", ".fgb")
# These take the place of a file's suffix: `simus.dbf` belongs to `simus.shp`.
_SIDECARS = (
    *(".dbf", ".shx", ".prj", ".cpg", ".mid", ".id", ".gfs", ".xsd"),
    *(".tfw", ".tifw", ".j2w", ".blw", ".wld", ".aux", ".hdr", ".rdc", ".ref", ".sgrd", ".gri", ".ige"),
)
_MAPINFO = (".dat", ".map")  # sidecars of a `.tab`, but also names of rasters
# These follow its whole name. A GeoPackage's latest edits are in its write-ahead log, `-wal`.
_APPENDED = (".aux.xml", ".msk", "-wal")
_NEVER_OPENED = (*_SIDECARS, *_APPENDED, ".xml", ".ovr", ".qix", "-shm", "-journal")
_SQLITE_WITH_LOG = re.compile(rb"SQLite format 3\x00..\x02", re.DOTALL)  # the start of such a database
_VRT_SOURCE = re.compile(rb"<(?:SourceFilename|SourceDataset|SrcDataSource)\b[^>]*>([^<]+)", re.IGNORECASE)


def main_files(matches: Sequence[Path]) -> list[Path]:
    """The files to open: a glob's matches without their sidecars."""
    return [file for file in matches if not file.name.lower().endswith(_NEVER_OPENED)] or list(matches)


class MapSources(list[Path]):
    """All the files that are read for some maps, as a step declares them. Only some are to be opened."""

    def __init__(self, to_open: MapFiles) -> None:
        main = [file for files in to_open.values() for file in files]
        if empty := [file for file in main if file.is_dir() and not any(files_under(file))]:
            raise InputError(f"{empty[0]}: holds no file. Correct the path.")
        super().__init__(files_read(main))
        self.to_open = to_open


def files_to_open(sources: Mapping[str, Sequence[Path]]) -> MapFiles:
    """The files that each `path` setting opens, for all the maps among a step's sources."""
    maps = [each for each in sources.values() if isinstance(each, MapSources)]
    return {typed: files for each in maps for typed, files in each.to_open.items()}


def files_read(main: Sequence[Path]) -> list[Path]:
    """Every file whose content bears on reading these, through any depth of virtual rasters."""
    found: dict[Path, Path] = {}  # by its real path, so that mosaics which name each other come to an end
    waiting = list(main)
    for file in waiting:
        if file.is_dir():
            found |= {inside: inside for inside in files_under(file)}
        elif file.is_file() and found.setdefault(file.resolve(), file) is file:
            found |= {sidecar: sidecar for sidecar in _sidecars(file)}
            if file.suffix.lower() == ".vrt":
                waiting += _vrt_sources(file)
    return sorted({*found.values(), *(file for file in main if file.is_file())})


def _sidecars(file: Path) -> list[Path]:
    suffixes = (*_SIDECARS, *_MAPINFO)
    names = [file.with_suffix(case(suffix)) for suffix in suffixes for case in (str, str.upper)]
    names += [file.with_name(file.name + ending) for ending in _APPENDED]
    # Merely opening a GeoPackage can leave an empty log behind.
    return [name for name in dict.fromkeys(names) if name != file and name.is_file() and name.stat().st_size]


def _vrt_sources(vrt: Path) -> Iterator[Path]:
    """The files that a virtual raster names, also as `NETCDF:"soil.nc":clay` or `/vsizip/tiles.zip/a.tif`."""
    for raw in _VRT_SOURCE.findall(vrt.read_bytes()):
        name = unescape(raw.decode(errors="surrogateescape")).strip()
        if subdataset := re.fullmatch(r'\w{2,}:"?(.+?)"?:[^:]+', name):
            name = subdataset[1]
        name = re.sub(r"^(/vsi(zip|gzip|tar|7z)/)+", "", name)
        for path in (vrt.resolve().parent / name, Path(name).absolute()):
            yield from (each for each in (path, *path.parents) if each.is_file())


@contextmanager
def gdal_name(path: Path) -> Iterator[Path]:
    """A name under which GDAL opens this very file with its sidecars, and changes none of the user's."""
    if not _is_changed_by_reading(path):
        with plain_name(path, _sidecars(path)) as name:
            yield name
        return
    with tempfile.TemporaryDirectory() as folder:
        for file in (path, *_sidecars(path)):
            shutil.copyfile(file, Path(folder, "map" + file.name.removeprefix(path.stem)))
        yield Path(folder, f"map{path.suffix}")


def _is_changed_by_reading(path: Path) -> bool:
    """GDAL merges a GeoPackage's write-ahead log into it, and writes a `.gfs` schema beside a GML file."""
    with suppress(OSError), path.open("rb") as file:  # what cannot be opened is for its reader to report
        return path.suffix.lower() == ".gml" or bool(_SQLITE_WITH_LOG.match(file.read(20)))
    return False
