"""What the commands print."""

import textwrap
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from soc_pipeline.account.wording import rounded
from soc_pipeline.core.errors import some
from soc_pipeline.lake import notes, parquet, upkeep
from soc_pipeline.lake.ledger import Ledger
from soc_pipeline.lake.store import Record
from soc_pipeline.metamodel.tables import FIT_QUALITY
from soc_pipeline.policy.tables import MILESTONE_YEARS, MILESTONES, POLICY_SUMMARY

_HEADINGS = {
    "result": "Results",
    "left_out": "Left out",
    "warning": "Warnings",
    "assumption": "Assumptions",
    "failed": "No result",
}


def print_progress(record: Record, done: int, total: int) -> None:
    counter = f"[{done}/{total}]" if record.part else ""
    outcome = "FAILED" if record.error else f"{record.seconds:.1f} s"
    print(" ".join(filter(None, (record.step, counter, record.part, outcome))), flush=True)


def of_run(ledger: Ledger) -> str:
    study, root = ledger.workflow.study, ledger.store.root
    said = ledger.notes()
    if study.simulation:  # its policies do not rest on the meta-models, whose notes therefore come last
        fitting = ledger.workflow.writers[FIT_QUALITY.name].name
        said = said.take(pc.sort_indices(pc.equal(said["step"], fitting)))
    lines = ["", study.name + (" (synthetic data)" if study.synthetic else ""), *of_notes(said)]
    lines += [*_milestones(ledger), *_fit_quality(ledger), "", f"Tables: {root / 'tables'}"]
    if (report := root / "report" / "index.html").exists():
        lines.append(f"Report: {report}")
    return "\n".join(lines)


def of_notes(table: pa.Table, most: int | None = 6) -> Iterator[str]:
    """Every result and failure, and at `most` so many notes of each other kind."""
    merged = notes.merged(table)
    for kind, heading in _HEADINGS.items():
        found = [(message, parts) for (of_kind, message), parts in merged.items() if of_kind == kind]
        shown = found if kind in ("result", "failed") else found[:most]
        yield from ("", heading) if found else ()
        for message, parts in shown:
            yield _item(f"{some(parts, 4)}: {message}" if parts else message)
        if len(found) > len(shown):
            yield _item(f"And {len(found) - len(shown)} more, in the table `notes`.")


def of_status(ledger: Ledger) -> str:
    lines = [f"{ledger.workflow.study.name} in {ledger.store.root}"]
    for step in ledger.steps:
        groups: dict[tuple[str, str], list[str]] = {}
        for part, status in ledger.statuses(step).items():
            groups.setdefault((status.state, status.reason), []).append(part)
        for (state, reason), parts in groups.items():
            named = "" if parts == [""] else f"({len(parts)})" if state == "current" else some(parts, 20)
            lines.append(f"  {step.name:<20} {state:<8} {': '.join(filter(None, (named, reason)))}".rstrip())
    faults = upkeep.faults(ledger) if ledger.records else []
    lines += [f"  The next run mends this: {fault}." for fault in faults]
    if not ledger.unfinished() and not faults:
        lines.append("Everything is up to date.")
    return "\n".join(lines)


def _fit_quality(ledger: Ledger) -> Iterator[str]:
    if files := [Path(path) for path, _ in ledger.current_outputs(FIT_QUALITY)]:
        fits = parquet.read(files, ["model", "response", "statistic", "r2"]).to_pandas()
        yield from ("", f"Meta-models' R2 in sample: median region of {len(files)} (lowest to highest)")
        for (model, response), r2 in fits[fits["statistic"] == "mean"].groupby(["model", "response"])["r2"]:
            yield f"  {model:<9} {response:<11} {r2.median():.3f} ({r2.min():.3f} to {r2.max():.3f})"


def _milestones(ledger: Ledger) -> Iterator[str]:
    """The totals by 2030, 2040 and 2050 of each policy that runs then."""
    files = [Path(path) for path, _ in ledger.current_outputs(POLICY_SUMMARY)]
    lines = []
    for policy in parquet.read(files).to_pylist() if files else ():
        for year in MILESTONE_YEARS:
            removal, net, outlay = (
                policy[MILESTONES[name, year].name]
                for name in ("soil_removal_t_co2e", "net_t_co2e", "outlay_eur")
            )
            if net is not None:
                lines.append(
                    f"{policy['policy']}: By {year}, soils remove {rounded(removal)} t CO2e and the net "
                    f"benefit is {rounded(net)} t CO2e, for an outlay of {rounded(outlay)} EUR in all."
                )
    yield from ("", "Over time", *map(_item, lines)) if lines else ()


def _item(text: str) -> str:
    return textwrap.fill(
        text,
        110,
        initial_indent="  - ",
        subsequent_indent="    ",
        break_long_words=False,
        break_on_hyphens=False,
    )
