"""Random numbers that depend on what they are for, never on the order in which they are asked for."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from soc_pipeline.account.gain_error import correlated


@dataclass(frozen=True)
class Chance:
    """The source of all random numbers of an outlook."""

    seed: int
    draws: int
    region_correlation: float

    def generator(self, *purpose: int | str) -> np.random.Generator:
        """A stream that is the same whenever the seed and the purpose are."""
        digest = hashlib.sha256(repr((self.seed, *purpose)).encode()).digest()
        return np.random.default_rng(int.from_bytes(digest))

    def normals(self, shape: tuple[int, ...], *purpose: int | str) -> np.ndarray:
        """Standard normal numbers from that stream. The last few are kept, since each climate needs them."""
        return _normals(self, shape, purpose)

    def shared(self, error: str, region: str, years: range) -> np.ndarray:
        """(years, draws): standard normal numbers of a region, correlated with every other region's."""
        everywhere = _everywhere(self, error, years)
        if self.region_correlation == 1:
            return everywhere
        return correlated(everywhere, self.normals(everywhere.shape, error, region), self.region_correlation)

    def source_years(self, years: range, recorded: np.ndarray) -> np.ndarray:
        """(years, draws): positions in `recorded` of the weather that each year gets."""
        return _source_years(self, years, tuple(recorded.tolist()))


@lru_cache(maxsize=8)
def _normals(chance: Chance, shape: tuple[int, ...], purpose: tuple[int | str, ...]) -> np.ndarray:
    return chance.generator(*purpose).standard_normal(shape)


@lru_cache(maxsize=8)
def _everywhere(chance: Chance, error: str, years: range) -> np.ndarray:
    return np.stack([chance.generator(error, year).standard_normal(chance.draws) for year in years])


@lru_cache(maxsize=4)
def _source_years(chance: Chance, years: range, recorded: tuple[int, ...]) -> np.ndarray:
    # Every recorded year draws a lot, and the lowest wins. So regions whose records differ each sample
    # their own evenly, and still agree whenever the winner is in both. A year's lots have a fixed place
    # in each stream, wherever resampling starts.
    shape = (len(years), chance.draws)
    chosen, lowest = np.zeros(shape, np.intp), np.ones(shape)
    for position, source in enumerate(recorded):
        stream = np.random.PCG64(chance.generator("weather", source).integers(2**63))
        lots = np.random.Generator(stream.advance(years.start * chance.draws)).random(shape)
        np.putmask(chosen, lots < lowest, position)
        np.minimum(lots, lowest, out=lowest)
    return chosen
