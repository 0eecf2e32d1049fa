"""A panel must behave as the matrix that it stands for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from soc_pipeline.regression import Block, Dense, Panel, Problem, fit_quantiles
from soc_pipeline.regression.panel import CellSums

RUNS, YEARS = 240, 21


def expand(block):
    series = block.by_year if block.group is None else block.by_year[block.group]
    series = np.broadcast_to(series, (RUNS, YEARS, series.shape[-1]))
    by_run = np.ones((RUNS, 1)) if block.by_run is None else block.by_run
    return np.einsum("ra,rtb->rtab", by_run, series).reshape(RUNS * YEARS, -1)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    normal, cell = rng.standard_normal, np.arange(RUNS) // 60
    blocks = [
        Block(np.ones((YEARS, 1)), np.column_stack([np.ones(RUNS), normal((RUNS, 2))])),
        Block(normal((RUNS, YEARS, 2))),
        Block(normal((YEARS, 2)), normal((RUNS, 3))),
        Block(normal((5, YEARS, 3)), group=cell),
        Block(normal((4, YEARS, 2)), group=cell),
        Block(normal((YEARS, 0))),
        Block(normal((3, YEARS, 2)), normal((RUNS, 2)), rng.integers(3, size=RUNS)),
        Block(normal((RUNS, YEARS, 1)), normal((RUNS, 2))),
        Block(normal((YEARS, 1))),
        Block(normal((YEARS, 2)), np.column_stack([normal(RUNS), normal(RUNS // 4).repeat(4)])),
    ]
    X = np.hstack([expand(block) for block in blocks])
    weights = rng.exponential(size=len(X)) * (rng.random(len(X)) < 0.9)
    return Panel(RUNS, YEARS, blocks), X, X @ normal(X.shape[1]) + normal(len(X)), weights


def test_products_equal_those_of_the_matrix(data):
    panel, X, y, weights = data
    index, simu = np.array([5, 4000, 17, 17]), np.arange(RUNS) // 4
    assert panel.shape == X.shape
    assert_allclose(panel.dot(X[0]), X @ X[0], atol=1e-10)
    assert_allclose(panel.tdot(y), y @ X, atol=1e-8)
    assert_allclose(panel.rows(index), X[index])
    assert_allclose(panel.gram(), X.T @ X, atol=1e-8)
    assert_allclose(panel.gram(weights), (X.T * weights) @ X, atol=1e-8)
    sums = np.vstack([X.T * y, y]).reshape(-1, RUNS // 4, 4, YEARS).sum(axis=2)
    assert_allclose(CellSums(panel, simu)(y), sums, atol=1e-10)


def test_missing_rows_are_left_out(data):
    panel, X, y, weights = data
    used, holed = weights > 0, np.where(weights > 0, y, np.nan).reshape(RUNS, YEARS)
    problem, root = Problem(panel, weights.reshape(RUNS, YEARS)), np.sqrt(weights)
    assert_allclose(problem.mean(holed), np.linalg.lstsq(X * root[:, None], y * root)[0], atol=1e-10)
    expected = fit_quantiles(X[used], y[used], [0.1, 0.5], weights[used])
    assert_allclose(problem.quantiles(holed, [0.1, 0.5]).coef, expected.coef, atol=1e-6)


def test_a_block_of_the_wrong_shape_is_refused():
    with pytest.raises(ValueError, match="3 runs and 4 years"):
        Panel(3, 4, [Block(np.ones((2, 4, 1)), group=np.array([0, 1, 2]))])


def test_least_squares_keeps_the_earlier_columns(data):
    _, X, y, _ = data
    X = np.column_stack([X[:, :3], X[:, 1] - X[:, 2], X[:, 3]])
    expected = np.insert(np.linalg.lstsq(X[:, [0, 1, 2, 4]], y)[0], 3, 0)
    assert_allclose(Problem(Dense(X)).mean(y), expected, atol=1e-10)
