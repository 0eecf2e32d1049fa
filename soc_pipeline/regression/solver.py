"""Exact quantile regression on ever fewer rows (the preprocessing of Portnoy and Koenker, 1997).

Near the optimum, most rows are too far from the plane to change sign. Their loss is then linear,
and they add up to one vector. That relaxed loss is nowhere above the true one, so a minimiser of
it at which no such row has changed sign is a minimiser of the true loss.
"""

import numpy as np

from soc_pipeline.regression.design import Array
from soc_pipeline.regression.interior import interior_point
from soc_pipeline.regression.programme import QuantileProgramme, check_slopes, heaviness
from soc_pipeline.regression.smoothing import approach, nearest

# These are judgements from timings. They decide how quick a fit is, and never its result.
FEW_ROWS, FEW_ROWS_PER_COLUMN = 600, 20
PATIENT_ROWS = 10_000  # on fewer, a long struggle with ties costs more than solving for all the rows
MOST_FREE = 0.7  # of the rows: fixing the side of fewer than the rest saves nothing


def is_small(n_rows: int, rank: int) -> bool:
    """Whether the interior-point method is quickest on all the rows."""
    return n_rows <= FEW_ROWS + FEW_ROWS_PER_COLUMN * rank


def minimise(programme: QuantileProgramme, relaxed: bool = False) -> tuple[Array, Array, bool]:
    """The minimiser (rank,), its residuals (rows,), and whether it was reached.

    A `relaxed` programme already has rows of fixed side, and may have no minimum. The rows that are left
    *free* to change side form such a programme, which this function solves in turn.
    """
    design = programme.design
    n_rows, rank = design.shape
    if not is_small(n_rows, rank):
        patient = not relaxed and n_rows >= PATIENT_ROWS
        near = approach(programme, max_steps=50 if patient else 8)
        residual, count = near.residual, near.doubtful
        distance, below = residual * programme.nearness, residual < 0
        distance /= heaviness(programme.weights)  # a heavy row can hold the plane from afar
        free = nearest(distance, count)[0]
        while len(free) < MOST_FREE * n_rows:  # each round frees more rows, so the loop ends
            slopes = check_slopes(below, programme.weights, programme.quantile)
            slopes[free] = 0
            step, _, reached = minimise(programme.subset(free, residual, design.tdot(slopes)), relaxed=True)
            after = design.dot(-step)
            after += residual
            changed_side = (after < 0) != below
            changed_side[free] = False
            crossed = np.flatnonzero(changed_side)
            if reached and not len(crossed):
                return near.coef + step, after, True
            if not (patient or reached):
                break
            # Free the rows that crossed and a wider band: a little wider after a near miss, else twice.
            count = int(count * (1.3 if reached and len(crossed) < count / 10 else 2))
            if len(crossed) > count / 4:  # those that the plane meets first are the ones to stop it
                met_at = residual[crossed] / (residual[crossed] - after[crossed])
                crossed = crossed[nearest(met_at, count // 4)[0]]
            is_free = np.zeros(n_rows, bool)
            is_free[np.concatenate([free, crossed, nearest(distance, count)[0]])] = True
            free = np.flatnonzero(is_free)
    coef, reached = interior_point(programme, relaxed)
    return coef, programme.y - design.dot(coef), reached
