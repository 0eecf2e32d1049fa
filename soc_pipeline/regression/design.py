"""Design matrices, as the few products that the solvers need of them.

Throughout this package X is the design, of shape (rows, columns), b its coefficients and w the rows' weights.
"""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

CHUNK_ROWS = 2048  # few enough for a copy to stay in the processor's cache
PIECE_VALUES = 500_000  # of a matrix: few enough to be read from memory once for several products


class Design(Protocol):
    @property
    def shape(self) -> tuple[int, int]:
        """(rows, columns)."""

    def dot(self, coef: Array) -> Array:
        """X b."""

    def tdot(self, values: Array) -> Array:
        """X' v."""

    def rows(self, index: Array) -> Array:
        """A dense copy of some rows."""

    def gram(self, weights: Array | None = None) -> Array:
        """X' diag(w) X, for w >= 0."""

    def sparse_tdot(self, index: Array, values: Array) -> Array:
        """X' v, where v has these values in these distinct rows and is 0 in all others."""
        parts = (values[chunk] @ self.rows(index[chunk]) for chunk in _chunks(len(index)))
        return sum(parts, np.zeros(self.shape[1]))

    def pieces(self) -> Iterator[tuple[slice, "Design"]]:
        """Ranges of rows, each with its own design, such that several products in a row on one are quick."""
        yield slice(None), self


def _chunks(n_rows: int) -> Iterator[slice]:
    return (slice(start, start + CHUNK_ROWS) for start in range(0, n_rows, CHUNK_ROWS))


def weighted_chunks(design: Design, index: Array, weights: Array) -> Iterator[Array]:
    """The rows in `index`, times the square root of their weight, a few at a time."""
    for chunk in _chunks(len(index)):
        rows = design.rows(index[chunk])
        if ((own := weights[index[chunk]]) != 1).any():
            rows *= np.sqrt(own)[:, None]
        yield rows


def gram_of_rows(design: Design, index: Array, weights: Array) -> Array:
    """X' diag(w) X over the rows in `index`, without a copy of them all."""
    gram = np.zeros((design.shape[1],) * 2)
    for rows in weighted_chunks(design, index, weights):
        gram += rows.T @ rows
    return gram


class Dense(Design):
    """A matrix held in memory."""

    def __init__(self, matrix: Array) -> None:
        self.matrix = np.asarray(matrix, dtype=float)
        if self.matrix.itemsize not in self.matrix.strides or min(self.matrix.strides) <= 0:
            self.matrix = self.matrix.copy()  # BLAS needs either the rows or the columns to be unbroken

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    def dot(self, coef: Array) -> Array:
        return self.matrix @ coef

    def tdot(self, values: Array) -> Array:
        return values @ self.matrix

    def rows(self, index: Array) -> Array:
        return self.matrix.take(index, axis=0) if self.matrix.flags.c_contiguous else self.matrix[index]

    def gram(self, weights: Array | None = None) -> Array:
        if weights is not None and len(weights) > 2 * CHUNK_ROWS:
            return gram_of_rows(self, np.flatnonzero(weights > 0), weights)
        rows = self.matrix if weights is None else self.matrix * np.sqrt(weights)[:, None]
        return rows.T @ rows

    def pieces(self) -> Iterator[tuple[slice, Design]]:
        n_rows, n_columns = self.shape
        length = 1 + PIECE_VALUES // n_columns
        for start in range(0, n_rows, length):
            rows = slice(start, start + length)
            yield rows, Dense(self.matrix[rows])


class Transformed(Design):
    """The design X T for a small matrix T, never formed."""

    def __init__(self, design: Design, transform: Array) -> None:
        self.design, self.transform = design, transform

    @property
    def shape(self) -> tuple[int, int]:
        return self.design.shape[0], self.transform.shape[1]

    def dot(self, coef: Array) -> Array:
        return self.design.dot(self.transform @ coef)

    def tdot(self, values: Array) -> Array:
        return self.design.tdot(values) @ self.transform

    def rows(self, index: Array) -> Array:
        rows = np.empty((len(index), self.shape[1]))
        for chunk in _chunks(len(index)):
            np.matmul(self.design.rows(index[chunk]), self.transform, out=rows[chunk])
        return rows

    def gram(self, weights: Array | None = None) -> Array:
        # T' (X' W X) T would square the condition number that T is there to remove.
        weights = np.ones(self.shape[0]) if weights is None else weights
        return gram_of_rows(self, np.flatnonzero(weights > 0), weights)

    def take(self, index: Array) -> "Transformed":
        """Some rows alone. They are still not transformed, which would cost more than a few products."""
        return Transformed(Dense(self.design.rows(index)), self.transform)

    def sparse_tdot(self, index: Array, values: Array) -> Array:
        return self.design.sparse_tdot(index, values) @ self.transform

    def pieces(self) -> Iterator[tuple[slice, Design]]:
        for rows, piece in self.design.pieces():
            yield rows, Transformed(piece, self.transform)
