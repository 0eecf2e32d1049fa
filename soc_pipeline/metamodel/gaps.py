"""Arithmetic on arrays in which NaN marks a missing value."""

import numpy as np

Axis = int | tuple[int, ...] | None


def absent() -> np.ndarray:
    """The empty array that stands for a part which a model does not have."""
    return np.zeros(0)


def mean_known(values: np.ndarray, axis: Axis = None) -> np.ndarray:
    """The mean of the values that are not NaN; NaN, without a warning, if there are none."""
    known = ~np.isnan(values)
    if values.size and known.all():
        return values.mean(axis)
    with np.errstate(invalid="ignore"):
        return np.where(known, values, 0).sum(axis) / known.sum(axis)


def weighted_mean_known(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The same along the first axis, with a weight for each position on it."""
    known = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.tensordot(weights, np.where(known, values, 0), 1) / np.tensordot(weights, known, 1)


def fill(values: np.ndarray, substitute: np.ndarray | float) -> np.ndarray:
    """The values, with the substitute wherever one is missing."""
    return np.where(np.isnan(values), substitute, values)


def where_known(values: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The values, missing wherever the other array's are, so that both describe the same rows."""
    return np.where(np.isnan(other), np.nan, values)
