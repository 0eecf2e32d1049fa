import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.linear_model import LinearRegression

from benchmarks import trial_scenarios as scenarios
from benchmarks.trial_regret import TABLE_1, regret, table_1_row
from soc_pipeline.trials import stack

FIELDS = pd.DataFrame({"before": [2.0, 3.0, 4.0], "soil": ["clay", "sand", "clay"]}, index=[7, 8, 9])


@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [
        ({}, 0.1),
        ({"learner": "ols"}, 0.1),
        ({"learner": "ols", "spline_knots": 3}, 0.25),
        ({"learner": "forest"}, 0.5),
    ],
)
def test_learners_find_a_known_effect(pairs, fit, settings, tolerance):
    predicted = fit(pairs, covariates=["before", "soil"], **settings).predict(FIELDS)
    assert list(predicted) == ["T"] and list(predicted.index) == [7, 8, 9]
    assert predicted["T"].tolist() == approx([1.5, 0.5, -0.5], abs=tolerance)


@pytest.mark.parametrize("slope", [0, -0.5])
def test_stack_is_exact_on_a_line_without_noise(pairs, fit, slope):
    trial = pairs[:20].eval(f"after = 1.3 * before + (arm == 'T') * (1 + {slope} * before)")
    expected = 1 + slope * FIELDS["before"].to_numpy()
    assert fit(trial).predict(FIELDS)["T"].to_numpy() == approx(expected, abs=1e-3)


def test_any_regressor_is_fitted_in_each_arm(pairs, fit):
    ours, theirs = (fit(pairs, learner=learner).predict(FIELDS) for learner in ("ols", LinearRegression()))
    assert ours["T"].tolist() == approx(theirs["T"].tolist())


def test_stack_is_the_average_of_its_members_by_their_likelihood(pairs, fit, monkeypatch):
    monkeypatch.setattr(stack, "NEGLIGIBLE", np.inf)
    effects = fit(pairs)
    plots, features = effects.plots, effects.learner.expand(effects.plots.x)
    y = plots.y - plots.baseline - np.mean(plots.y - plots.baseline)
    control_sds, batches = stack._members(effects.learner.terms, 0)
    slope = np.array([term[0] == "slope" for term in effects.learner.terms])
    scores, predictions, controls = [], [], []
    for control, (control_prior, anchor) in zip(control_sds, stack.SHARED[:, 2:], strict=True):
        treatment = plots.arm[:, None] - anchor
        for batch in batches:
            for columns, penalty, prior in zip(batch.columns, batch.penalty, batch.log_prior, strict=True):
                real = columns < features.shape[1]  # neither padding nor the outcome
                columns, sds = columns[real], penalty[real] ** -0.5
                effect = features[:, columns] * sds
                design = np.hstack([features * control, effect * treatment])
                covariance = design @ design.T + np.eye(len(y))
                solved = np.linalg.solve(covariance, y)
                likelihood = -np.linalg.slogdet(covariance)[1] / 2 - (len(y) - 1) / 2 * np.log(y @ solved)
                scores.append(likelihood + np.log(control_prior) + prior + np.log(sds).sum())
                effect[:, slope[columns]] /= np.sqrt(stack.SLOPE_PENALTY)
                design = np.hstack([features * control, effect * treatment])
                solved = np.linalg.solve(design @ design.T + np.eye(len(y)), y)
                predictions.append(effect @ (effect * treatment).T @ solved)
                controls.append((features * control**2) @ features.T @ solved - anchor * predictions[-1])
    weights = np.exp(scores - np.max(scores))
    control = np.mean(plots.y - plots.baseline) + np.average(controls, axis=0, weights=weights)
    assert effects.learner.predict(effects.model, features)[:, 0] == approx(control, abs=1e-6)
    expected = np.average(predictions, axis=0, weights=weights)
    assert effects.predict(pairs)["T"].to_numpy() == approx(expected, abs=1e-6)


@pytest.mark.parametrize("learner", ["stack", "ols"])
@pytest.mark.parametrize("block", ["site", None])
def test_units_and_row_order_do_not_matter(pairs, fit, learner, block):
    other = pairs.assign(before=pairs["before"] * 1e4 + 1e5, after=pairs["after"] * 1e4 + 1e5).sample(
        frac=1, random_state=0
    )
    first, second = (fit(trial, learner=learner, block=block) for trial in (pairs, other))
    assert second.predict(other).sort_index()["T"].to_numpy() == approx(
        1e4 * first.predict(pairs)["T"].to_numpy()
    )
    assert second.evaluate().low == approx(1e4 * first.evaluate().low)


@pytest.mark.parametrize("learner", ["stack", "ols"])
def test_no_effect_and_no_noise_treat_nobody(pairs, fit, learner):
    value = fit(pairs.assign(after=pairs["before"]), learner=learner).evaluate()
    assert (value.gain, value.treated_share, value.low, value.high) == (0, 0, 0, 0)


@pytest.mark.parametrize("learner", ["stack", "ols"])
def test_three_arms(fit, learner):
    generator = np.random.default_rng(2)
    trial = pd.DataFrame({"arm": np.tile(["C", "down", "up"], 40), "before": generator.normal(3, 1, 120)})
    slope = trial["arm"].map({"C": 0, "up": 1, "down": -1})
    trial["after"] = trial["before"] + slope * (trial["before"] - 3) + generator.normal(0, 0.1, 120)
    effects = fit(trial, block=None, learner=learner)
    assert effects.predict(FIELDS)[["up", "down"]].to_numpy() == approx(
        np.outer([-1, 0, 1], [1, -1]), abs=0.1
    )
    assert effects.evaluate().gain == approx((trial["before"] - 3).abs().mean(), abs=0.06)


@pytest.mark.parametrize("learner", ["stack", "ols"])
def test_doses_that_are_never_repeated(fit, learner):
    generator = np.random.default_rng(3)
    trial = pd.DataFrame({"arm": np.linspace(0, 10, 60), "before": generator.normal(3, 1, 60)})
    trial["after"] = (
        trial["before"] + trial["arm"] * (4 - trial["before"]) / 10 + generator.normal(0, 0.05, 60)
    )
    effects = fit(trial, control=0, block=None, dose=True, learner=learner)
    assert effects.predict(FIELDS, doses=[5])[5].tolist() == approx([1, 0.5, 0], abs=0.08)
    assert effects.moderation()["estimate"].item() == approx(-0.1, abs=0.01)
    assert effects.evaluate().gain == approx((4 - trial["before"]).clip(lower=0).mean(), abs=0.08)
    with pytest.raises(ValueError, match="outside those tried"):
        effects.predict(FIELDS, doses=[11])


def test_stack_follows_a_dose_response_that_levels_off(fit):
    dose = np.tile([0, 2, 4, 8], 10)
    trial = pd.DataFrame(
        {"arm": dose, "after": 1 - np.exp(-dose / 2) + np.random.default_rng(4).normal(0, 0.03, 40)}
    )
    effects = fit(trial, control=0, baseline=None, block=None, dose=True)
    assert effects.predict(FIELDS).iloc[0].tolist() == approx(1 - np.exp([-1, -2, -4]), abs=0.05)


def test_repeating_cores_adds_no_certainty(pairs, fit):
    once, repeated = fit(pairs), fit(pd.concat([pairs] * 5), plot="arm")
    assert repeated.evaluate().low == approx(once.evaluate().low)
    assert repeated.average()["low"].tolist() == approx(once.average()["low"].tolist())


def test_missing_outcome_is_named_and_its_pair_is_not_compared(pairs, fit):
    with pytest.warns(UserWarning) as caught:
        effects = fit(pairs.assign(after=pairs["after"].where(pairs.index != 0)))
    assert "1 of 40 plots" in str(caught[0].message) and "s00" in str(caught[1].message)
    assert effects.average()["estimate"][0] == approx(fit(pairs[2:]).average()["estimate"][0])
    assert np.isfinite(effects.evaluate().low)


def test_constant_covariate_changes_nothing(pairs, fit):
    with pytest.warns(UserWarning, match="'slope' is the same in every plot"):
        effects = fit(pairs.assign(slope=2), covariates=["before", "slope"])
    assert effects.predict(FIELDS).equals(fit(pairs).predict(FIELDS))


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda t: t, {"control": "c"}, "control 'c' is not in 'arm', which holds"),
        (lambda t: t, {"covariates": ["clay"]}, "no column 'clay'"),
        (lambda t: t, {"covariates": ["after"]}, "'after' is the outcome"),
        (lambda t: t, {"learner": "rf"}, "Unknown learner"),
        (lambda t: t, {"plot": "site", "block": None}, "more than one 'arm'"),
        (lambda t: t, {"block": "arm"}, "Fewer than two blocks"),
        (lambda t: t.assign(arm=["t", *t["arm"][1:]]), {}, "Arm 't' has too few plots"),
        (lambda t: t.assign(before=[np.nan, *t["before"][1:]]), {}, "'before' is missing in 1 of 40"),
        (lambda t: t.assign(after=["<LOD", *t["after"][1:]]), {}, "'after' holds '<LOD' in row 0"),
        (lambda t: t.assign(x=[np.inf, *t["after"][1:]]), {"covariates": ["x"]}, "'x' holds 'inf'"),
        (lambda t: t.assign(x=t["before"].astype(str)), {"covariates": ["x"]}, "give it as numbers"),
        (lambda t: t.assign(soil=["Clay", *t["soil"][1:]]), {"covariates": ["soil"]}, "differ only in case"),
        (lambda t: t[:6], {"learner": "ols", "covariates": ["before", "soil"]}, "too few plots, 3, for 3"),
        (
            lambda t: t.assign(soil=t["soil"].where(t["arm"] == "C", "clay")),
            {"learner": "ols", "covariates": ["soil"]},
            "In arm 'T', 'soil' is constant or lacks a category",
        ),
    ],
)
def test_refusals_name_the_cause(pairs, fit, change, settings, message):
    with pytest.raises(ValueError, match=message):
        fit(change(pairs), **settings)


def test_unseen_category_is_refused_by_name(pairs, fit):
    with pytest.raises(ValueError, match="'soil' is 'peat'"):
        fit(pairs, covariates=["soil"]).predict(FIELDS.assign(soil="peat"))


def test_stack_halves_the_regret_of_ols():
    for mix in (scenarios.PAPER, scenarios.UNSEEN):
        total = sum(regret(scenario, 0.2, ("stack", "ols"), runs=3) for scenario in mix).sum()
        assert total["stack"] < 0.5 * total["ols"]


@pytest.mark.parametrize("cell", [(0, 20, "strong"), (1, 200, "weak")])
def test_table_1(cell):
    *printed, tolerance = TABLE_1[cell]
    found = table_1_row(scenarios.paper(cell[2], cell[0]), cell[1], "ols", runs=150)
    assert found == approx(printed[:3], abs=tolerance)


def test_import_is_light():
    heavy = {"dagster", "geopandas", "rasterio", "sklearn", "statsmodels"}
    code = f"import sys; from soc_pipeline import fit_effects; sys.exit(bool({heavy} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("names", [(2016, 2019), ("self", "%C (0-10)")])
def test_columns_may_have_any_name(pairs, fit, names):
    renamed = pairs.rename(columns=dict(zip(("before", "after"), names, strict=True)))
    effects, expected = fit(renamed, baseline=names[0], outcome=names[1]), fit(pairs)
    assert effects.predict(renamed).equals(expected.predict(pairs))
    assert effects.average()["estimate"].equals(expected.average()["estimate"])


def test_a_column_given_twice_is_named(pairs, fit):
    with pytest.raises(ValueError, match="more than one column 'before'"):
        fit(pd.concat([pairs, pairs["before"]], axis=1))


def test_fields_may_give_a_flag_as_numbers(pairs, fit):
    flagged = pairs.assign(soil=pairs["soil"] == "clay")
    effects, fields = fit(flagged, covariates=["before", "soil"]), flagged.astype({"soil": int})
    assert effects.predict(fields).equals(effects.predict(flagged))
    assert not effects.outside(fields).any(axis=None)
