"""A linear mixed model of runs, fitted from each SimU's sufficient statistics.

For SimU u, scenario s and year t,

    y(u, s, t) = sum over terms a and curves k of c(u, a, k) m(u, s, a) g(t, k)
    c(u) = sum over site terms j of x(u, j) B(j) + own(u)

Here m holds the management terms and g the functions of time, and x holds 1 and products of up to two site
scores. Each B(j) has a ridge penalty that the region's SimUs choose. `own` is the best linear unbiased
predictor of the rest (Robinson 1991, Statistical Science 6, 15-32).
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from scipy.linalg import cho_factor, cho_solve, lapack

from soc_pipeline.metamodel.cube import MIN_SIMUS
from soc_pipeline.regression import two_way_errors
from soc_pipeline.regression.basis import whiten_gram

# All constants in this file are judgements. A penalty of 1 weighs as much as the runs of one SimU.
MIN_SIMUS_CURVED = 60  # for products of two site scores
MAX_CURVED_COVARIATES = 24  # only the first enter products, since the cost grows with their sixth power
MAX_COEFFICIENTS = 500
MIN_SITE_TERMS = 6  # are kept, however many coefficients each brings
SINGLE_SIMU_PENALTY = 0.03  # keeps the fit of one SimU alone finite where its runs are incomplete
BETWEEN_SHRINKAGE = 0.05  # of the mean variance between SimUs, added to each so that none is zero
MIN_NOISE = 1e-6  # of that mean variance, for runs that the curves fit exactly
YEARS_PER_DRAW = 4  # residuals persist, so about this many years count as one
MAX_LEVERAGE = 0.9
LINEAR_PENALTY, CURVED_PENALTY = 3.0, 300.0  # expected before any SimU is seen
PRIOR_WEIGHT = 0.25  # of those expectations, in fitted coefficients; it keeps few SimUs from deciding alone
LEAST_PENALTY_SIMUS_SQUARED = 20  # no penalty falls below this over the squared number of SimUs
PENALTY_ROUNDS, ROUNDS_BEFORE_PRUNING = 12, 3


@dataclass(frozen=True)
class Layer:
    """The coefficients B that a region's SimUs share."""

    pairs: np.ndarray  # (site terms, 2): the two site scores of each x, counted from 1; 0 stands for none
    coef: np.ndarray  # (site terms, management terms, curves)
    std_error: np.ndarray  # the same shape; NaN unless asked for

    def at(self, scores: np.ndarray) -> np.ndarray:
        """c without `own`, as (SimUs, management terms, curves)."""
        return np.tensordot(_site_columns(scores, self.pairs), self.coef, 1)


def fit_layer(
    scores: np.ndarray,
    management: np.ndarray,
    time: np.ndarray,
    y: np.ndarray,
    ridge: np.ndarray,
    with_errors: bool = False,
) -> tuple[Layer, np.ndarray]:
    """The layer, and `own` as (SimUs, management terms, curves).

    A SimU's runs enter only through the Gram matrix G(u) of its columns m x g, and their products b(u) with
    y. So B solves (sum over u of x x' ⊗ G + penalties) B = sum over u of x ⊗ b.

    Args:
        scores: (SimUs, covariates), standardised.
        management: (SimUs, scenarios, management terms).
        time: (years, curves).
        y: (SimUs, scenarios, years), with NaN where there is no row.
        ridge: (curves,). It penalises each run's squared weight on each curve.
    """
    shape = (management.shape[2], time.shape[1])
    own = np.zeros((len(y), *shape))
    known = ~np.isnan(y)
    used = known.any((1, 2)) & management.any((1, 2))
    if not used.any():
        return Layer(np.zeros((1, 2), int), np.zeros((1, *shape)), np.full((1, *shape), np.nan)), own
    if not used.all():
        scores, management, y, known = scores[used], management[used], y[used], known[used]
    y = np.where(known, y, 0)
    # In whitened coordinates the mean SimU's Gram matrix is the identity, so one penalty suits all columns.
    gram = _grams(management, time, known, ridge)
    white = whiten_gram(gram.mean(0))
    gram = white.T @ gram @ white
    moment = (management.transpose(0, 2, 1) @ np.tensordot(y, time, 1)).reshape(len(y), -1) @ white
    size = moment.shape[1]

    alone = np.linalg.inv(gram + SINGLE_SIMU_PENALTY * np.eye(size))
    pairs, penalty = _site_penalties(scores, _times(alone, moment - gram @ moment.mean(0)))
    x = _site_columns(scores, pairs)
    factor = cho_factor(_normal_matrix(x, gram, penalty), overwrite_a=True, check_finite=False)
    coef = cho_solve(factor, (x.T @ moment).ravel(), check_finite=False).reshape(len(pairs), size)
    unexplained = moment - _times(gram, x @ coef)

    # own = (G + noise x between^-1)^-1 unexplained, where `between` is the covariance of the SimUs' own fits.
    deviation = _times(alone, unexplained)
    closest = x @ coef + deviation
    noise = max(np.vdot(y, y) - np.vdot(closest, 2 * moment - _times(gram, closest)), 0) / known.sum()
    between = deviation.T @ deviation / len(y)
    between += (BETWEEN_SHRINKAGE * np.trace(between) / size + 1e-12) * np.eye(size)
    prior = (YEARS_PER_DRAW * noise + MIN_NOISE * np.trace(between) / size) * np.linalg.inv(between)
    own[used] = (np.linalg.solve(gram + prior, unexplained[..., None])[..., 0] @ white.T).reshape(-1, *shape)

    layer = Layer(pairs, (coef @ white.T).reshape(-1, *shape), np.full((len(pairs), *shape), np.nan))
    if with_errors and len(y) > 1:
        residual = (y - np.tensordot(management @ layer.at(scores), time.T, 1)) * known
        by_year = np.tensordot(x, residual.transpose(0, 2, 1) @ management, (0, 0))
        by_year = np.einsum("jtm,tk->tjmk", by_year, time).reshape(len(time), len(pairs), -1) @ white
        # A SimU pulls the fit towards itself, so its residuals understate its error (as in HC2).
        leverage = np.sum(x * np.linalg.solve(x.T @ x + np.diag(penalty), x.T).T, 1)
        restored = unexplained / np.sqrt(1 - np.minimum(leverage, MAX_LEVERAGE))[:, None]
        by_simu = (x[:, :, None] * restored[:, None]).reshape(len(y), -1)
        bread = (white @ _inverse(factor[0]).reshape(len(pairs), size, -1)).reshape(layer.coef.size, -1)
        layer.std_error.flat[:] = two_way_errors(bread, by_simu, by_year.reshape(len(time), -1))
    return layer, own


def _site_columns(scores: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    padded = np.column_stack([np.ones(len(scores)), scores])
    return padded[:, pairs[:, 0]] * padded[:, pairs[:, 1]]


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices @ vectors[..., None])[..., 0]


def _inverse(upper: np.ndarray) -> np.ndarray:
    """The inverse of the matrix whose Cholesky factor is the upper triangle of this one."""
    inverse = np.triu(lapack.dtrtri(upper)[0])
    return inverse @ inverse.T


def _squares(values: np.ndarray) -> np.ndarray:
    """All products of two entries of the last axis."""
    return (values[..., :, None] * values[..., None, :]).reshape(*values.shape[:-1], -1)


def _kronecker_order(blocks: np.ndarray, outer: int, inner: int) -> np.ndarray:
    """From (..., outer^2, inner^2) to square matrices."""
    split = blocks.reshape(*blocks.shape[:-2], outer, outer, inner, inner).swapaxes(-3, -2)
    return split.reshape(*blocks.shape[:-2], outer * inner, outer * inner)


def _grams(management: np.ndarray, time: np.ndarray, known: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    """Each SimU's Gram matrix: the sum over its runs of m m' ⊗ (g'g over the run's years + ridge)."""
    of_time = np.tensordot(known, _squares(time), 1) + known.any(2, keepdims=True) * np.diag(ridge).ravel()
    blocks = _squares(management).transpose(0, 2, 1) @ of_time
    return _kronecker_order(blocks, management.shape[2], time.shape[1])


def _normal_matrix(x: np.ndarray, gram: np.ndarray, penalty: np.ndarray) -> np.ndarray:
    """The sum over SimUs of x x' ⊗ G, plus the penalties. Only its upper triangle may be read."""
    n_terms, size = x.shape[1], gram.shape[1]
    if (gram == gram[0]).all():  # as when all runs are complete and share their management
        return np.kron(x.T @ x, gram[0]) + np.diag(np.repeat(penalty, size))
    blocks = np.zeros((n_terms, size, n_terms, size))
    upper, columns = np.triu_indices(size), np.ascontiguousarray(x.T)
    distinct = np.ascontiguousarray(gram[:, upper[0], upper[1]])  # each G is symmetric
    place = np.zeros((size, size), int)
    place[upper] = place.T[upper] = np.arange(len(upper[0]))
    for term in range(n_terms):
        blocks[term, :, term:] = (
            ((columns[term:] * columns[term]) @ distinct).take(place, axis=1).swapaxes(0, 1)
        )
    matrix = blocks.reshape(n_terms * size, -1)
    matrix[np.diag_indices_from(matrix)] += np.repeat(penalty, size)
    return matrix


def _site_penalties(scores: np.ndarray, deviations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The site terms worth keeping, and their ridge penalties, by evidence maximisation.

    The SimUs' own fits, `deviations` (SimUs, coefficients), are regressed on the site terms. Each round sets

        penalty(j) = learnt(j) x noise / |B(j)|^2,    learnt(j) = 1 - penalty(j) x inverse(j, j)

    (MacKay 1992, Neural Computation 4, 415-447), drawn towards the expected penalty by PRIOR_WEIGHT.
    """
    n_simus = len(scores)
    varying = (np.flatnonzero(np.ptp(scores, axis=0) > 0) + 1).tolist()
    candidates = [(0, i) for i in varying]
    if n_simus >= MIN_SIMUS_CURVED:
        candidates += combinations_with_replacement(varying[:MAX_CURVED_COVARIATES], 2)
    y = deviations - deviations.mean(0)
    if n_simus < MIN_SIMUS or not candidates or np.vdot(y, y) < 1e-12:
        return np.zeros((1, 2), int), np.zeros(1)
    pairs = np.array(candidates)
    x = _site_columns(scores, pairs)
    x -= x.mean(0)
    gram, moment, total = x.T @ x, x.T @ y, np.vdot(y, y)
    expected = np.where(pairs[:, 0] > 0, CURVED_PENALTY, LINEAR_PENALTY)
    penalty, kept = expected.copy(), np.arange(len(pairs))
    most = max(MAX_COEFFICIENTS // y.shape[1] - 1, MIN_SITE_TERMS)
    for done in range(PENALTY_ROUNDS):
        inverse = _inverse(lapack.dpotrf(gram + np.diag(penalty))[0])
        coef = inverse @ moment
        learnt, squares = 1 - penalty * np.diag(inverse), np.sum(coef**2, 1)
        residual = max(total - np.vdot(coef, moment) - penalty @ squares, 1e-9 * total)
        noise = residual / max(n_simus - 1 - learnt.sum(), 1)
        penalty = (learnt + PRIOR_WEIGHT) * noise / (squares + PRIOR_WEIGHT * noise / expected[kept])
        penalty = np.maximum(penalty, LEAST_PENALTY_SIMUS_SQUARED / n_simus**2)
        if done >= ROUNDS_BEFORE_PRUNING and len(kept) > most:
            # Half of the surplus goes at a time, since a term may look weak only beside a similar one.
            count = most + (len(kept) - most) // 2
            best = np.sort(np.argsort(-squares / np.diag(inverse), kind="stable")[:count])
            kept, penalty, moment, gram = kept[best], penalty[best], moment[best], gram[np.ix_(best, best)]
    return np.vstack([[0, 0], pairs[kept]]), np.r_[0, penalty]
