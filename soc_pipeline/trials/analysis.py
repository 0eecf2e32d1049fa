"""The analysis of one trial of the study, from its ingested plots to its tables."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
import pandas as pd

from soc_pipeline.core.errors import some
from soc_pipeline.trials import tables
from soc_pipeline.trials.amounts import beyond_control, by_arm
from soc_pipeline.trials.covariates import areas
from soc_pipeline.trials.design import Plots, as_label
from soc_pipeline.trials.effects import Effects, fit_plots
from soc_pipeline.trials.population import area_column, count_sites
from soc_pipeline.trials.settings import Trial
from soc_pipeline.trials.sizing import size_trial
from soc_pipeline.trials.stored import TrialOutput, trial_design
from soc_pipeline.trials.targeting import field_effects
from soc_pipeline.trials.transport import Transport, transport
from soc_pipeline.trials.verdict import verdict

MOST_LEFT_OUT = 50  # blocks; among more, no one of them matters much
THIN_SHARE = 0.25  # of the plots: an effective sample below it is worth a warning


def analyse(
    trial: Trial,
    rows: pd.DataFrame,
    fields: pd.DataFrame,
    flagged_samples: int,
    top_shares: Sequence[float],
    seed: int,
) -> TrialOutput:
    """The trial's rows of `tables.RESULTS`.

    Args:
        trial: Its settings.
        rows: Its rows of `trial_plots`, with their covariates.
        fields: Its rows of `trial_fields`, with theirs.
        flagged_samples: The number of its rows in `trial_flags`.
        top_shares: The caps on the treated area for which to find a held-out value.
        seed: Seed of the folds and permutations.
    """
    unit, plots = rows["unit"].iloc[0], trial_design(trial, rows)[0]
    effects = fit_plots(plots, trial.learner, trial.spline_knots, seed)
    test = effects.permutation_test(trial.permutations) if trial.randomised else None
    found = verdict(effects, test, tables.in_words(unit))
    transported = transport(effects, fields, area_column(fields))
    extrapolate = trial.population is not None and trial.population.extrapolate

    output = TrialOutput(trial.name)
    caution = _caution(plots, len(rows), flagged_samples)
    text = " ".join(filter(None, [found.text, _scope(trial, plots, fields), caution]))
    output.note("result", text)
    for warning in _population_warnings(effects, fields, transported, extrapolate):
        output.note("warning", warning)
    summary = {
        **{name: getattr(trial, name) for name in ("depth_cm", "duration_years", "randomised", "learner")},
        **(asdict(test) if test else {}),
        **{name: getattr(transported, name) for name in ("effective_plots", "imbalance", "outside_share")},
        "unit": unit,
        "design": plots.design,
        "plots": len(plots),
        "blocks": len(plots.blocks),
        "sites": count_sites(rows),
        "control": plots.labels[0],
        "recommendation": found.recommendation,
        "recommended_arm": None if found.arm is None else as_label(found.arm),
        "verdict": text,
        "fields": len(fields),
    }
    output.add(tables.TRIAL_SUMMARY, pd.DataFrame([summary]))
    output.add(tables.TRIAL_VALUES, pd.DataFrame(_held_out_value(effects, share) for share in top_shares))
    for_population = [transported.average.assign(method="transported")] if trial.population else []
    output.add(tables.TRIAL_EFFECTS, pd.concat([effects.average(), *for_population]))
    output.add(tables.TRIAL_MODERATION, effects.moderation())
    if len(plots.blocks) <= MOST_LEFT_OUT:
        output.add(tables.TRIAL_LEFT_OUT, effects.each_block_left_out())
    if numeric := [covariate.name for covariate in plots.covariates if not covariate.levels]:
        curves = (effects.curve(name).assign(covariate=name) for name in numeric)
        output.add(tables.TRIAL_CURVES, pd.concat(curves))
    effect, by_field = field_effects(effects, fields, extrapolate), fields[["field"]]
    shrunk = effects.shrunk(effect, areas(fields, area_column(fields)))
    by_field_and_arm = (
        by_field.assign(
            arm=arm,
            effect=effect[:, position],
            shrunk_effect=shrunk[:, position],
            outside=transported.outside,
        )
        for position, arm in enumerate(plots.arms[1:], 1)
    )
    output.add(tables.TRIAL_FIELD_EFFECTS, pd.concat(by_field_and_arm))
    if trial.sizing:
        output.add(tables.TRIAL_SIZING, size_trial(**trial.sizing.model_dump(), seed=seed))
    return output


def _held_out_value(effects: Effects, share: float) -> dict[str, float]:
    paper_return = effects.paper_return(share if share < 1 else None)
    return {"top_share": share, **asdict(effects.evaluate(share)), "paper_return": paper_return}


def _scope(trial: Trial, plots: Plots, fields: pd.DataFrame) -> str:
    years = "year" if trial.duration_years == 1 else "years"
    scope = f"Gains are for 0-{trial.depth_cm:g} cm after {trial.duration_years:g} {years}"
    imported = beyond_control(by_arm("imported_c_t_c_ha", trial.imported_c_t_c_ha or 0, plots.labels, fields))
    if imported.max() > 0:
        scope += f", before allowing for up to {imported.max():g} t C/ha brought in as amendment"
    return f"{scope}."


def _caution(plots: Plots, sampled_plots: int, flagged_samples: int) -> str:
    """The warnings on the trial's data, in brief, so that nobody quotes the verdict without them."""
    counts = {
        "implausible or incomplete samples, listed in trial_flags": flagged_samples,
        "plots without an outcome": sampled_plots - len(plots),
        "blocks that lack an arm": len(np.unique(plots.block[~plots.compared])),
    }
    found = [f"{what} ({count:,})" for what, count in counts.items() if count]
    return f"Take care: the data have {' and '.join(found)}." if found else ""


def _population_warnings(
    effects: Effects, fields: pd.DataFrame, transported: Transport, extrapolate: bool
) -> list[str]:
    warnings = []
    if transported.outside.any():
        counts = effects.outside(fields).sum()
        causes = some([f"{name} in {count:,}" for name, count in counts[counts > 0].items()])
        fate = (
            "Their effects are extrapolated where possible"
            if extrapolate
            else "Policies leave them untreated"
        )
        warnings.append(
            f"{transported.outside.sum():,} of {len(fields):,} fields, {100 * transported.outside_share:.3g} "
            f"% of the area, lack a covariate or lie outside the trial's range ({causes}). {fate}."
        )
    if transported.effective_plots < THIN_SHARE * len(effects.plots):
        warnings.append(
            f"The fields are unlike the plots: weighted to them, the trial's {len(effects.plots)} plots "
            f"count as {transported.effective_plots:.1f}. Its held-out gains may not carry over."
        )
    return warnings
