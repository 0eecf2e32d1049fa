"""The lake's current tables, as the sections of the report read them."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from soc_pipeline.contracts.hypercube import SCENARIOS
from soc_pipeline.contracts.simus import REGIONS, SIMUS
from soc_pipeline.core.errors import some
from soc_pipeline.core.schema import Table
from soc_pipeline.lake import parquet
from soc_pipeline.lake.notes import NOTES, merged_rows
from soc_pipeline.metamodel.tables import FIT_QUALITY, MODEL_SIMUS, VALIDATION
from soc_pipeline.outputs.report.overview import Overview, overview_of
from soc_pipeline.outputs.report.settings import ReportSettings
from soc_pipeline.outputs.report.wording import typeset
from soc_pipeline.policy.settings import Policy
from soc_pipeline.policy.tables import ASSIGNMENTS, POLICY_SUMMARY
from soc_pipeline.simulation.tables import PRACTICES

MOST_PARTS_NAMED = 12  # before a note that many regions share


class Results:
    """A table that the study lacks, or that is not current, has no rows."""

    def __init__(
        self,
        study: ReportSettings,
        files: Mapping[str, Sequence[Path]],
        notes: pa.Table | None = None,
        overview: Overview | None = None,
    ) -> None:
        self.study = study
        self._files = files
        said = (notes or NOTES.arrow.empty_table()).drop_columns("simu_ids").to_pandas(use_threads=False)
        written = {message: typeset(message) for message in said.message.unique()}
        self._frames = {NOTES.name: said.assign(message=said.message.map(written))}
        self.overview = overview or overview_of(
            *(self[table] for table in (REGIONS, SIMUS, SCENARIOS, MODEL_SIMUS, FIT_QUALITY, VALIDATION))
        )

    def __getitem__(self, table: Table) -> pd.DataFrame:
        if table.name not in self._frames:
            self._frames[table.name] = self.read(table).to_pandas(use_threads=False)
        return self._frames[table.name]

    def read(
        self, table: Table, columns: Sequence[str] | None = None, keep: pc.Expression | None = None
    ) -> pa.Table:
        """For the tables that are too large to hold whole: rows are dropped file by file."""
        pieces = (parquet.read([path], columns) for path in self._files.get(table.name, ()))
        kept = [piece if keep is None else piece.filter(keep) for piece in pieces]
        return pa.concat_tables(kept, promote_options="default") if kept else table.arrow.empty_table()

    def where(self, table: Table, **equal: object) -> pd.DataFrame:
        frame = self[table]
        for column, value in equal.items():
            frame = frame[frame[column] == value]
        return frame

    def of_offered(self, table: Table) -> pd.DataFrame:
        """The rows of the regions that the reader can pick."""
        return self[table][self[table].region.isin(self.overview.offered)]

    def named(self, frame: pd.DataFrame, column: str = "region") -> pd.DataFrame:
        """With each region's `name`."""
        return frame.assign(name=[self.overview.names.get(code, code) for code in frame[column].tolist()])

    def on_topic(self, topic: str, **equal: str) -> list[str]:
        """Each message once."""
        return self.where(NOTES, topic=topic, **equal).message.unique().tolist()

    def notes(self, kind: str, but_step: str = "", **equal: str) -> list[str]:
        """Each message once, after the regions, policies or trials that make it."""
        rows = self.where(NOTES, kind=kind, **equal)
        rows = rows[rows.step != but_step]
        if kind == "failed":  # a failure of the whole study's step has no other name
            rows = rows.assign(part=rows.part.where(rows.part != "", rows.step))
        return [
            f"{some(parts, MOST_PARTS_NAMED)}: {message}" if parts else message
            for (_, message), parts in merged_rows(rows.to_dict("records")).items()
        ]

    @cached_property
    def policies(self) -> pd.DataFrame:
        """The rows of `policy_summary`, in the study's order."""
        names = pd.Series([policy.name for policy in self.study.policies], name="policy", dtype="str")
        return names.to_frame().merge(self[POLICY_SUMMARY])

    def policy(self, name: str) -> Policy:
        return next(policy for policy in self.study.policies if policy.name == name)

    @cached_property
    def changes(self) -> pd.DataFrame:
        """The `area_ha` that changes to each `scenario`, by `policy` and `region`."""
        keys = ["policy", "region", "scenario"]
        plans = self.read(ASSIGNMENTS, [*keys, "area_ha", "treated"], keep=pc.field("treated"))
        return plans.to_pandas(use_threads=False).groupby(keys, as_index=False)[["area_ha"]].sum()

    @cached_property
    def adopted(self) -> pd.DataFrame:
        """The `area_ha` of each `practice`, by `policy` and `region`.

        A built-in scenario is a set of practices, each on only the land that has room for it. Any other
        scenario counts as one practice.
        """
        if not self.study.is_built_in:
            return self.changes.rename(columns={"scenario": "practice"})
        practices = self.read(PRACTICES, ["region", "practice", "in_scenarios"])
        listed = practices["in_scenarios"].combine_chunks()
        within = practices.drop_columns("in_scenarios").take(listed.value_parent_indices())
        within = within.append_column("in", listed.flatten()).flatten().to_pandas(use_threads=False)
        changes = self.changes.merge(within.rename(columns={"in.scenario": "scenario"}))
        changes["area_ha"] *= changes["in.land_share"]
        areas = changes.groupby(["policy", "region", "practice"], as_index=False).area_ha.sum()
        return areas[areas.area_ha > 0]

    def practices_of(self, policy: str) -> pd.Series:
        """The hectares of each of the policy's practices, largest first."""
        own = self.adopted[self.adopted.policy == policy]
        return own.groupby("practice").area_ha.sum().sort_values(ascending=False)

    def name(self, practice: str) -> str:
        """A scenario as the runs name it. A built-in one's name is written as words."""
        return practice.replace("_", " ") if self.study.is_built_in else practice

    def meaning(self, practice: str) -> str:
        """A scenario in words, as far as they are known. A built-in practice's name says what it is."""
        known = None if self.study.is_built_in else self.overview.scenarios.get(practice)
        return known or self.name(practice)

    def described(self, practice: str) -> str:
        """The same, after the name by which the runs know it."""
        name, words = self.name(practice), self.meaning(practice)
        return name if words == name else f"{name} ({words})"
