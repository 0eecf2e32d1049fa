"""Reading users' files: CSV beside a bare DuckDB copy to Parquet, and NetCDF beside xarray's resampling."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import netCDF4
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xarray as xr

from benchmarks.harness import Row, Timing, measure
from soc_pipeline.contracts.hypercube import HYPERCUBE
from soc_pipeline.contracts.weather import WEATHER_MONTHLY
from soc_pipeline.core import sql
from soc_pipeline.lake import parquet
from soc_pipeline.sources.readers.table import read_batches
from soc_pipeline.sources.weather.ingest import read_weather
from soc_pipeline.sources.weather.settings import Weather

THREADS = os.cpu_count() or 1
PEER = "DuckDB copy to Parquet"
DAYS = 14_976  # 1980 to 2020
ROWS_PER_SIMU = 16 * 41
KEY = ("simu_id", "scenario", "year")
VALUES = ("soc_t_c_ha", "n_applied_kg_ha", "residue_retention_pct", "yield_t_dm_ha", "residue_c_t_c_ha")
EOBS_SHAPE, EOBS_LAND_CELLS = (201, 464), 19_052  # the grid of 0.25 degrees


def run(quick: bool = False) -> Iterator[Row]:
    simus, cells = (1000, 100) if quick else (8000, 3000)
    for work, *sizes in (
        (hypercube, simus, 1),
        (hypercube, simus // 4, simus // 4),
        (daily_tables, cells, 20),
        (daily_tables, cells // 5, cells // 5),
        (daily_tables, cells // 50, 41 * (cells // 50)),
        (daily_grid, 2 if quick else 40),
    ):
        with tempfile.TemporaryDirectory() as folder:
            yield work(Path(folder), *sizes)


def _noise(salt: int, top: int, digits: int) -> str:
    return f"((hash(i, {salt}) % {top * 10**digits}) * {10**-digits:.{digits}f})"


def _write_files(select: str, folder: Path, n_rows: int, n_files: int, delimiter: str) -> list[Path]:
    """The rows that `select` makes of the numbers `i`, shared out among CSV files."""
    paths, each = [folder / f"{n}.csv" for n in range(n_files)], n_rows // n_files
    with sql.connect(threads=THREADS) as connection:
        for n, path in enumerate(paths):
            rows = f"select {select} from range({n * each}, {(n + 1) * each}) t(i)"
            connection.execute(f"copy ({rows}) to {sql.literal(str(path))} (delimiter '{delimiter}')")
    return paths


def _bare_copy(folder: Path) -> None:
    source, target = (sql.literal(str(folder / name)) for name in ("*.csv", "bare.parquet"))
    with sql.connect(threads=THREADS) as connection:
        connection.execute(f"copy (from read_csv({source})) to {target}")


def _ratio(ours: Timing, theirs: Timing) -> str:
    return (
        f"{ours.wall_s / theirs.wall_s:.2f}x the peer's time, {ours.cpu_s / theirs.cpu_s:.2f}x its CPU time"
    )


def hypercube(folder: Path, simus: int, n_files: int) -> Row:
    select = f"""i // {ROWS_PER_SIMU} as simu_id, 'N' || i // 41 % 4 || '_R' || i // 164 % 4 as scenario,
        1980 + i % 41 as year, {_noise(1, 150, 3)} as soc_t_c_ha, {_noise(2, 250, 1)} as n_applied_kg_ha,
        i // 164 % 4 * 30 as residue_retention_pct, {_noise(3, 12, 2)} as yield_t_dm_ha,
        {_noise(4, 6, 3)} as residue_c_t_c_ha"""
    paths = _write_files(select, folder, simus * ROWS_PER_SIMU, n_files, ",")
    columns = [HYPERCUBE[name] for name in (*KEY, *VALUES)]

    def ours() -> int:
        schema, waiting = pa.schema((column.name, column.type) for column in columns), []
        # Written in large groups of rows, as the lake does.
        with pq.ParquetWriter(folder / "ours.parquet", schema, use_dictionary=KEY) as writer:
            for piece in read_batches(paths, columns, section="epic", filled=KEY, threads=THREADS):
                waiting.append(piece)
                if len(waiting) * len(piece) > 100_000:
                    writer.write_table(pa.concat_tables(waiting).cast(schema))
                    waiting = []
            if waiting:
                writer.write_table(pa.concat_tables(waiting).cast(schema))
        return pq.read_metadata(folder / "ours.parquet").num_rows

    timing, bare = measure(ours, 2), measure(lambda: _bare_copy(folder), 2)
    work = f"Hypercube of {timing.value:,} rows in {n_files:,} CSV files, checked and written to Parquet"
    return Row(work, timing, PEER, bare, _ratio(timing, bare))


def _to_months(paths: list[Path], folder: Path) -> int:
    monthly = read_weather(paths, Weather(path="*"), threads=THREADS).monthly
    return parquet.write(WEATHER_MONTHLY, monthly, folder / "ours.parquet")["rows"]


def daily_tables(folder: Path, cells: int, n_files: int) -> Row:
    select = f"""i // {DAYS} as GRID_NO, 40.12345 + i // {DAYS * 100} * 0.25 as LATITUDE,
        -9.87654 + i // {DAYS} % 100 * 0.25 as LONGITUDE, 120 as ALTITUDE,
        strftime(date '1980-01-01' + (i % {DAYS})::int, '%Y%m%d') as "DAY",
        {_noise(1, 20, 1)} + 10 as TEMPERATURE_MAX, {_noise(2, 20, 1)} - 10 as TEMPERATURE_MIN,
        {_noise(3, 20, 1)} as TEMPERATURE_AVG, {_noise(4, 4, 1)} as PRECIPITATION,
        {_noise(5, 25_000, 0)} as RADIATION"""
    paths = _write_files(select, folder, cells * DAYS, n_files, ";")
    timing, bare = measure(lambda: _to_months(paths, folder)), measure(lambda: _bare_copy(folder))
    work = f"Daily weather of {cells:,} cells x 41 years in {n_files} files"
    return Row(work, timing, PEER, bare, f"{timing.value:,} months; {_ratio(timing, bare)}")


def daily_grid(folder: Path, years: int) -> Row:
    """The worst case: with no land in the study, every cell that has values is kept."""
    path, rng = folder / "tg.nc", np.random.default_rng(0)
    days = (np.datetime64(f"{1980 + years}-01-01") - np.datetime64("1980-01-01")).astype(int)
    land = rng.permutation(np.prod(EOBS_SHAPE)).reshape(EOBS_SHAPE) < EOBS_LAND_CELLS
    maps = np.where(land, rng.integers(-500, 2500, (50, *EOBS_SHAPE)), -9999).astype("i2")
    with netCDF4.Dataset(path, "w") as file:
        axes = {
            "time": np.arange(days),
            "latitude": 25.375 + np.arange(EOBS_SHAPE[0]) / 4,
            "longitude": -40.375 + np.arange(EOBS_SHAPE[1]) / 4,
        }
        for name, values in axes.items():
            file.createDimension(name, len(values))
            file.createVariable(name, "f8", name)[:] = values
        file["time"].units = "days since 1980-01-01"
        mean = file.createVariable("tg", "i2", tuple(axes), fill_value=-9999)
        mean.setncatts({"units": "Celsius", "scale_factor": np.float32(0.01)})
        mean.set_auto_maskandscale(False)
        for start in range(0, days, len(maps)):
            mean[start : start + len(maps)] = maps[: days - start]

    def resample() -> None:
        with xr.open_dataset(path, cache=False) as dataset:  # year by year, so that it too fits in memory
            for year in range(1980, 1980 + years):
                dataset["tg"].sel(time=str(year)).load().resample(time="MS").mean()

    timing, theirs = measure(lambda: _to_months([path], folder)), measure(resample)
    work = f"Daily NetCDF of E-OBS's size, {years} years, reduced to months and written to Parquet"
    return Row(work, timing, "xarray resample", theirs, f"{timing.value:,} months; {_ratio(timing, theirs)}")
