"""The default learner: a weighted average of many small ridge regressions.

Each member models a plot's change in carbon as

    y = control(x) + treatment * effect(x) + noise,

where both functions are sums of *features* of the covariates x: a level, slopes, curves and products. A
member gives each feature's coefficient a normal prior, in units of the noise's SD, which makes it a ridge
regression. Members differ in the features that they allow and in how far they shrink them. This is Bayesian
model averaging (Hoeting, Madigan, Raftery and Volinsky, 1999): with F a member's features times their prior
SDs, and n plots, its weight is its prior weight times its marginal likelihood,

    |I + F F'|^(-1/2)  (y' (I + F F')^(-1) y)^(-(n - 1) / 2).

All the constants are judgements. They were set on the scenarios that benchmarks/trial_scenarios.py calls
PAPER, DESIGN and DESIGN_LINEAR.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations

import numpy as np
from scipy.special import ndtr

from soc_pipeline.trials.covariates import Covariate, owners

# Prior standard deviations, in units of the noise.
LEVEL_SD = 1e3
AVERAGE_SD = 3.0
SLOPE_SDS = (1.0, 2.0, 4.0, 10.0)
SHAPE_SDS = (1.0, 3.0, 8.0)
EXACT_SDS = (15.0, 100.0)  # so that a line with little noise is not shrunk, and the rest taken for a curve
BEND_SDS = (4.0, 2.0)  # of the first two sine waves in the dose
# Priors of the part that the arms share: the SD of its slopes, that of its curves and products, the prior
# weight, and the arm (0 or 1) whose outcome it is.
SHARED = np.array(
    [
        (0.2, 0, 0.15, 0),
        (1, 0, 0.45, 0),
        (4, 0, 0.3, 0),
        (EXACT_SDS[1], 0, 0.01, 0),
        (0.2, 0, 0.2, 1),  # here it is the treated arm that is nearly flat
        (1, 0.7, 0.05, 0),
        (4, 3, 0.05, 0),
    ]
)
ANCHOR = SHARED[:, 3].astype(int)  # the arm that each of them describes
STRAIGHT, CURVED = slice(0, 5), slice(5, 7)  # those without curves and products, and those with
# Prior weight of each family of effects. Most is on straight lines, so that little is lost where they hold.
FAMILIES = {
    "constant": 0.02,
    "nearly exact": 0.2,
    "one slope": 0.2,
    "all slopes": 1.0,
    "one curve": 0.15,
    "one square": 0.05,
    "one product": 0.08,
    "products with one covariate": 0.04,
    "one surface": 0.04,
    "all curves": 0.04,
    "all products": 0.06,
    "everything": 0.04,
}
# Once weighted, a member is solved with this share of the penalty on its effect's slopes. A shrunk slope
# moves the point at which the effect changes sign, and that point is the policy.
SLOPE_PENALTY = 0.1
# A curve is a sum of cosine waves in the covariate's normal quantile, taken as if its SD were this much
# larger.
WAVES, WAVE_WIDTH = np.arange(1, 7), 1.2
SQUARE_CAP = 9  # a square levels off 3 SDs from the mean
MOST_PAIRED = 7  # columns of covariates; beyond it only the first covariate interacts with the others
MOST_PADDING = 600  # matrix entries: working on more takes longer than solving one more batch of members
NEGLIGIBLE = 7.0  # a member this far below the best log weight is left out

Term = tuple[str, int, int]  # the kind of a feature, and the covariates that it is made of


class Stack:
    """A `learners.Learner`, whose model is a matrix of coefficients, (features, arms)."""

    folds = 10

    def __init__(self, covariates: Sequence[Covariate], x: np.ndarray, arms: int, doses: np.ndarray | None):
        self.arms = arms
        self.centre, self.scale = x.mean(axis=0), x.std(axis=0)
        owner = owners(covariates)
        self.columns = [np.flatnonzero(owner == j) for j in range(len(covariates))]
        self.curved = [len(np.unique(x[:, columns[0]])) > 2 for columns in self.columns]
        self.pairs = [
            (i, j) for i, j in combinations(range(len(covariates)), 2) if i == 0 or x.shape[1] <= MOST_PAIRED
        ]
        self.terms = tuple(term for term, block in self._blocks(x[:1]) for _ in range(block.shape[1]))
        # The treatment of each arm: its dose scaled to a span of 1, then waves that bend the response.
        self.treatment = None
        if doses is not None and arms > 2:
            dose = doses / np.ptp(doses)
            self.treatment = np.column_stack([dose, np.sin(np.pi * dose), np.sin(2 * np.pi * dose)])

    def expand(self, x: np.ndarray) -> np.ndarray:
        return np.hstack([block for _, block in self._blocks(x)])

    def fit(self, features: np.ndarray, arm: np.ndarray, y: np.ndarray) -> np.ndarray:
        if self.treatment is not None:
            control, effect = _average(features, self.treatment[arm], y, self.terms)
            coef = control[:, None] + np.outer(effect[: len(control)], self.treatment[:, 0])
            coef[0] += self.treatment[:, 1:] @ effect[len(control) :]
            return coef
        # Each arm is set against the control alone, so that its effect may have a shape of its own.
        fits = []
        for treated in range(1, self.arms):
            rows = (arm == 0) | (arm == treated)
            fits.append(_average(features[rows], (arm[rows, None] > 0).astype(float), y[rows], self.terms))
        control = np.mean([control for control, _ in fits], axis=0)
        return np.column_stack([control, *(control + effect for _, effect in fits)])

    def predict(self, model: np.ndarray, features: np.ndarray) -> np.ndarray:
        return features @ model

    def _blocks(self, x: np.ndarray) -> list[tuple[Term, np.ndarray]]:
        """Features with a variance near 1 in each term. Curves level off outside the trial's range."""
        z = (x - self.centre) / self.scale
        height = np.minimum(1, 2 / WAVES)  # shorter waves are lower, so curves are smooth
        height *= np.sqrt(2 / (height @ height))
        blocks: list[tuple[Term, np.ndarray]] = [(("level", -1, -1), np.ones((len(z), 1)))]
        slopes = [z[:, columns] for columns in self.columns]
        broad = list(slopes)  # each covariate's two longest waves, from which surfaces are made
        for j, values in enumerate(slopes):
            blocks.append((("slope", j, j), values))
            if self.curved[j]:
                waves = np.cos(np.pi * WAVES * ndtr(values / WAVE_WIDTH))
                broad[j] = waves[:, :2] * np.sqrt(2)
                blocks.append((("curve", j, j), waves * height))
                blocks.append((("square", j, j), (np.minimum(values**2, SQUARE_CAP) - 1) / np.sqrt(2)))
        for i, j in self.pairs:
            surface = _products(broad[i], broad[j])
            blocks.append((("product", i, j), _products(slopes[i], slopes[j])))
            blocks.append((("surface", i, j), surface / np.sqrt(surface.shape[1])))
        return blocks


def _products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Each column of one times each column of the other."""
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), left.shape[1] * right.shape[1])


@dataclass(frozen=True)
class _MemberBatch:
    """Members with about as many terms in their effect. A blank column pads the shorter ones."""

    columns: np.ndarray  # (members, terms + 1); the last is the outcome's
    cells: np.ndarray  # (members, terms + 1, terms + 1): their places in the flattened Gram matrix
    penalty: np.ndarray  # (members, terms + 1): 1 / prior variance, which is added to the diagonal
    log_prior: np.ndarray  # (members,): of the prior weight, over the product of the prior SDs


@lru_cache(maxsize=16)
def _members(terms: tuple[Term, ...], bends: int) -> tuple[np.ndarray, list[_MemberBatch]]:
    """The (SHARED, features) prior SDs of the control's features, and the members' priors of the effect.

    `terms` describes each feature. `bends` is the number of waves in the dose, or 0.
    """
    kind, first, second = map(np.array, zip(*terms, strict=True))
    level, slope, curve, square, product, surface = (
        kind == name for name in ("level", "slope", "curve", "square", "product", "surface")
    )
    term = np.unique(np.array(terms), axis=0, return_inverse=True)[1]
    families: dict[str, list[np.ndarray]] = {name: [] for name in FAMILIES}

    def spread_over(mask: np.ndarray) -> np.ndarray:
        """SDs that share a variance of 1 among the terms of these features."""
        return mask / np.sqrt(max(1, len(set(term[mask]))))

    def add(family: str, own: np.ndarray, shape: np.ndarray) -> None:
        """Members with the features of `shape`, and with slopes in all covariates or only in its `own`."""
        if shape.any():
            mixes = [spread_over(slopes) / 2 + spread_over(shape) for slopes in (slope, slope & own)]
            families[family] += [mix * sd for mix in mixes for sd in SHAPE_SDS]

    families["constant"].append(np.zeros(len(terms)))
    families["nearly exact"] += [
        (level | slope * sloped) * sd for sloped in (False, True) for sd in EXACT_SDS
    ]
    families["all slopes"] += [spread_over(slope) * sd for sd in SLOPE_SDS]
    for j in first[slope & (np.diff(first, prepend=-1) != 0)]:
        own = first == j
        families["one slope"] += [(slope & own) * sd for sd in SLOPE_SDS]
        add("one curve", own, curve & own)
        add("one square", own, square & own)
        if first.max() > 1:
            add("products with one covariate", own, product & (own | (second == j)))
    for i, j in sorted(set(zip(first[product], second[product], strict=True))):
        own, both = (first == i) | (first == j), (first == i) & (second == j)
        add("one product", own, product & both)
        add("one surface", own, (surface & both) | (curve & own))
    add("all curves", slope, curve)
    add("all products", slope, product | square)
    add("everything", slope, curve | product | square)

    # Members that turn out the same are merged. The blank column follows, and the outcome goes last.
    listed = [(sds, FAMILIES[name] / len(family)) for name, family in families.items() for sds in family]
    sds, same = np.unique([sds + level * AVERAGE_SD for sds, _ in listed], axis=0, return_inverse=True)
    prior = np.bincount(same, [weight for _, weight in listed])
    sds = np.hstack([sds, np.tile([*BEND_SDS[:bends], 0, np.inf], (len(sds), 1))])
    sizes = np.count_nonzero(sds, axis=1)
    padded = sizes.copy()  # members of one size join the next larger batch, if that adds little work
    for size in np.unique(sizes)[-2::-1]:
        larger = padded[sizes > size].min()
        if (sizes == size).sum() * (larger**2 - size**2) <= MOST_PADDING:
            padded[sizes == size] = larger
    control_sds = level * LEVEL_SD + SHARED[:, :2] @ [
        spread_over(slope),
        spread_over(curve | product | square),
    ]
    return control_sds, [_batch(sds[padded == size], prior[padded == size]) for size in np.unique(padded)]


def _batch(sds: np.ndarray, prior: np.ndarray) -> _MemberBatch:
    """From the members' (members, columns) prior SDs, which are 0 for a column that is left out."""
    width, terms = sds.shape[1], np.count_nonzero(sds, axis=1).max()
    columns = np.argsort(sds > 0, axis=1, kind="stable")[:, -terms:]
    sd = np.take_along_axis(sds, columns, axis=1)
    columns, sd = np.where(sd > 0, columns, width - 2), np.where(sd > 0, sd, 1.0)
    cells = columns[:, :, None] * width + columns[:, None, :]
    return _MemberBatch(columns, cells, sd**-2, np.log(prior) - np.log(sd[:, :-1]).sum(axis=1))


def _average(
    features: np.ndarray, treatment: np.ndarray, y: np.ndarray, terms: tuple[Term, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients of the control (features,) and of the effect (features + bends,), averaged over members.

    `features` is (plots, features), and `treatment` is (plots, 1 + bends). A member is one of `SHARED` with
    one prior of the effect. There are thousands, so the work that they share is done once.
    """
    control_sds, batches = _members(terms, treatment.shape[1] - 1)
    centre, scale = y.mean(), y.std() or 1.0
    rest = np.column_stack([treatment[:, 1:], np.zeros(len(y)), (y - centre) / scale])
    effects = np.array([np.hstack([features * (treatment[:, :1] - anchor), rest]) for anchor in (0, 1)])

    # Take the shared part out of the effect's features and of the outcome, once for each of its priors.
    own, cross, whole = features.T @ features, features.T @ effects, effects.mT @ effects
    gram, explained = whole[ANCHOR], np.zeros((len(SHARED), *cross.shape[1:]))
    control_score = np.log(SHARED[:, 2:3])
    for priors in (STRAIGHT, CURVED):
        used = np.flatnonzero(control_sds[priors.start])
        sd, of_used = control_sds[priors, used, None], cross[:, used][ANCHOR[priors]]
        systems_of_control = sd * own[np.ix_(used, used)] * sd.mT + np.eye(len(used))
        explained[priors, used] = coef = sd * np.linalg.solve(systems_of_control, sd * of_used)
        gram[priors] -= of_used.mT @ coef
        control_score[priors, 0] -= np.linalg.slogdet(systems_of_control)[1] / 2
    gram[:, -1, -1] += 1e-9 * len(y)  # an outcome without noise would leave no residual

    # With the outcome as last column, one Cholesky factor holds both the determinant and the residual.
    systems = [gram.reshape(len(SHARED), -1).take(batch.cells, axis=1) for batch in batches]
    scores = []
    for batch, matrices in zip(batches, systems, strict=True):
        np.einsum("...ii->...i", matrices)[:] += batch.penalty
        pivots = np.log(np.linalg.diagonal(np.linalg.cholesky(matrices)))
        scores.append(
            control_score + batch.log_prior - pivots[..., :-1].sum(-1) - (len(y) - 1) * pivots[..., -1]
        )

    # Solve the members that matter, and add up their coefficients by weight.
    slope = np.array([kind == "slope" for kind, *_ in terms] + [False] * rest.shape[1])
    best = max(score.max() for score in scores)
    total = np.zeros((len(SHARED), effects.shape[2]))  # weighted coefficients, then minus the weight
    for batch, matrices, score in zip(batches, systems, scores, strict=True):
        control, member = np.nonzero(score > best - NEGLIGIBLE)
        if len(member):
            kept = matrices[control, member]
            eased = (1 - SLOPE_PENALTY) * batch.penalty[member] * slope[batch.columns[member]]
            np.einsum("...ii->...i", kept)[:] -= eased
            coef = np.linalg.solve(kept[:, :-1, :-1], kept[:, :-1, -1:])[..., 0]
            weighted = np.column_stack([coef, -np.ones(len(coef))]) * np.exp(
                score[control, member, None] - best
            )
            np.add.at(total, (control[:, None], batch.columns[member]), weighted)
    total *= scale / -total[:, -1].sum()
    # The control's coefficients follow from what the effect leaves of the outcome.
    control_coef = -np.einsum("cij,cj->i", explained, total) - ANCHOR @ total[:, : len(terms)]
    control_coef[0] += centre
    return control_coef, total.sum(axis=0)[:-2]
