"""One band of a raster file, read by windows."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio
import scipy
from affine import Affine
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.windows import Window

from soc_pipeline.core.errors import InputError, some
from soc_pipeline.sources.geo.files import gdal_name
from soc_pipeline.sources.geo.settings import RasterFormat
from soc_pipeline.sources.geo.tiles import Tile, mosaic
from soc_pipeline.sources.projection import EQUAL_AREA, is_geographic, project, resolve_crs
from soc_pipeline.sources.readers.paths import format_of

_CACHE_BYTES = 256 * 2**20  # GDAL's default grows with the machine's memory
# Many pixel centres are projected on a coarser lattice and interpolated. All four figures are judgements.
_LATTICE_PIXELS = 16  # between the lattice's points
_LATTICE_ERROR = 0.01  # the largest accepted, in pixels
_LATTICE_FROM = 10_000  # fewer centres are all projected
_CHECKED = slice(None, None, 97)  # the centres at which the error is checked; a prime avoids whole columns


@dataclass(frozen=True)
class PixelGrid:
    """A lattice of pixels. It has no edges, so rasters that differ only in extent may share positions."""

    crs: str
    transform: Affine

    def to_pixels(self, x: np.ndarray, y: np.ndarray, crs: str = EQUAL_AREA) -> tuple[np.ndarray, np.ndarray]:
        """Fractional columns and rows."""
        with np.errstate(invalid="ignore"):
            return _apply(~self.transform, *project(x, y, crs, self.crs))

    def to_map(self, col: np.ndarray, row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _apply(self.transform, col, row)

    def pixel_sides(self, col: np.ndarray, row: np.ndarray) -> np.ndarray:
        """(2, 2, pixels): the two sides of each pixel, as vectors in the equal-area projection."""
        step = 1e-3
        here, right, down = (
            np.array(project(*self.to_map(col + dx, row + dy), self.crs, EQUAL_AREA))
            for dx, dy in ((0, 0), (step, 0), (0, step))
        )
        with np.errstate(invalid="ignore"):
            return np.array([right - here, down - here]) / step

    def pixel_m(self, xy: np.ndarray) -> float:
        """The shorter side of a typical pixel at these points."""
        sides = self.pixel_sides(*self.to_pixels(*xy[:: len(xy) // 100 + 1].T))
        shorter = np.hypot(sides[:, 0], sides[:, 1]).min(axis=0)
        finite = shorter[np.isfinite(shorter)]
        return float(f"{np.median(finite):.6g}") if len(finite) else np.inf

    def centres_in(self, other: "PixelGrid", col: np.ndarray, row: np.ndarray) -> np.ndarray:
        """(2, pixels): where the centres of these pixels lie, in the other's fractional columns and rows."""

        def exact(col: np.ndarray, row: np.ndarray) -> np.ndarray:
            return np.array(other.to_pixels(*self.to_map(col + 0.5, row + 0.5), self.crs))

        if self.crs == other.crs or len(col) < _LATTICE_FROM:
            return exact(col, row)
        # Projecting every centre is slow: interpolate, if that is shown to be true enough here.
        left, top, step = col.min(), row.min(), _LATTICE_PIXELS
        knots = exact(*np.meshgrid(*(np.arange(v.min(), v.max() + step, step) for v in (col, row))))
        at = np.array([row - top, col - left]) / step
        guess = np.array([scipy.ndimage.map_coordinates(axis, at, order=1, mode="nearest") for axis in knots])
        error = np.abs(guess[:, _CHECKED] - exact(col[_CHECKED], row[_CHECKED]))
        return guess if (error <= _LATTICE_ERROR).all() else exact(col, row)

    def nests_in(self, other: "PixelGrid") -> bool:
        """Whether each of our pixels lies in one pixel of the other."""
        # The other's corners must be corners of ours, also far out, where a small misfit has added up.
        col, row = self.to_pixels(*other.to_map(np.array([0, 1001, 0]), np.array([0, 0, 1001])), other.crs)
        corners = np.array([col, row])
        return self.crs == other.crs and bool(np.allclose(corners, corners.round(), rtol=0, atol=1e-3))

    def divided(self, times: int) -> "PixelGrid":
        a, b, c, d, e, f = self.transform[:6]
        return PixelGrid(self.crs, Affine(a / times, b / times, c, d / times, e / times, f))


@dataclass(frozen=True, eq=False)
class Raster:
    path: Path  # of its first tile
    dataset: rasterio.DatasetReader
    band: int
    grid: PixelGrid
    nodata: tuple[float, ...]  # besides the file's own
    tagged: bool  # whether the file declares any
    # Turns stored values (NaN for no data) into what they mean, and refuses impossible ones.
    decode: Callable[[np.ndarray], np.ndarray] = lambda stored: stored

    def read(self, window: Window) -> np.ma.MaskedArray:
        try:
            stored = self.dataset.read(self.band, window=window, masked=True)
        except RasterioError as error:
            raise InputError(
                f"{self.path}: is damaged or cut short. Download or export it again. "
                f"({error.__cause__ or error})"
            ) from None
        codes = np.array(self.nodata, stored.dtype if stored.dtype.kind == "f" else float)
        void = np.ma.getmaskarray(stored) | ~np.isfinite(stored.data) | np.isin(stored.data, codes)
        return np.ma.array(stored.data, mask=void)

    def values(self, col: np.ndarray, row: np.ndarray) -> np.ndarray:
        """Decoded values of these pixels; NaN for no data and beyond the edge."""
        if self.circles_the_earth:
            col = col % self.dataset.width
        inside = (col >= 0) & (col < self.dataset.width) & (row >= 0) & (row < self.dataset.height)
        values = np.full(len(col), np.nan)
        if inside.any():
            col, row = col[inside], row[inside]
            left, top = col.min(), row.min()
            stored = self.read(Window(left, top, col.max() - left + 1, row.max() - top + 1))
            picked = stored.ravel()[(row - top) * stored.shape[1] + col - left]
            values[inside] = self.decode(picked.astype(float).filled(np.nan))
        return values

    @property
    def circles_the_earth(self) -> bool:
        return is_geographic(self.grid.crs) and abs(self.grid.transform.a * self.dataset.width - 360) < 1e-3


def open_raster(
    stack: ExitStack, files: Sequence[Path], form: RasterFormat, section: str, default_crs: str | None = None
) -> Raster:
    """One file, or the tiles of one map. It stays open until `stack` closes."""
    stack.enter_context(rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES))
    path, band = files[0], form.band or 1
    names = [stack.enter_context(gdal_name(file)) for file in files]
    dataset = _open_band(stack, path, names[0], form, section)
    crs = resolve_crs(path, section, form.crs, dataset.crs and dataset.crs.to_wkt(), default_crs)
    tagged = dataset.nodata is not None
    if len(files) > 1:
        tiles = []
        for file, name in zip(files, names, strict=True):
            with ExitStack() as briefly:  # there may be more tiles than a process can hold open
                tiles.append(Tile.of(file, _open_band(briefly, file, name, form, section), band))
        dataset, band = _open(stack, path, mosaic(tiles)), 1
    transform = dataset.transform
    if is_geographic(crs) and max(abs(transform.c), abs(transform.f)) > 720:
        raise InputError(f"{path}: its coordinates are not degrees. Give the right CRS as {section}.crs.")
    if is_geographic(crs) and transform.c >= 180:
        transform = Affine(transform.a, transform.b, transform.c - 360, *transform[3:6])
    nodata = form.nodata if isinstance(form.nodata, tuple) else (form.nodata,)
    return Raster(path, dataset, band, PixelGrid(crs, transform), nodata, tagged)


def _open_band(
    stack: ExitStack, path: Path, name: Path, form: RasterFormat, section: str
) -> rasterio.DatasetReader:
    """The dataset that holds the band. Messages call it `path`, and GDAL opens it as `name`."""
    dataset = _open(stack, path, name)
    if dataset.subdatasets and (form.variable or not dataset.count):
        variables = {each.rpartition(":")[2].lstrip("/"): each for each in dataset.subdatasets}
        if form.variable not in variables:
            raise InputError(f"{path}: set {section}.variable to one of {some(variables)}.")
        dataset = _open(stack, path, variables[form.variable])
    if (form.band or dataset.count) > (dataset.count if form.band else 1):
        raise InputError(f"{path}: has {dataset.count} band(s). Set {section}.band to the one to read.")
    if dataset.transform.is_identity or dataset.transform.is_degenerate:
        raise InputError(f"{path}: does not say where its pixels lie. Export it as a georeferenced GeoTIFF.")
    return dataset


def _open(stack: ExitStack, path: Path, name: Path | str) -> rasterio.DatasetReader:
    try:
        with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
            return stack.enter_context(rasterio.open(name))
    except RasterioError as error:
        raise InputError(
            f"{path}: is {format_of(path) or 'a file'} that cannot be read as a raster. Export it as a "
            f"GeoTIFF. ({error})"
        ) from None


def _apply(t: Affine, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return t.a * x + t.b * y + t.c, t.d * x + t.e * y + t.f
