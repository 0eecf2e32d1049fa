"""What Dagster has heard of the lake, and the events that tell it the rest."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import dagster as dg

from soc_pipeline.app.orchestration import checks, metadata
from soc_pipeline.app.orchestration.specs import MANIFEST, REGIONS, Lineage, tables_of, whole_tables
from soc_pipeline.core.schema import Table
from soc_pipeline.lake import manifest
from soc_pipeline.lake.ledger import Ledger
from soc_pipeline.lake.step import Step

Event = dg.AssetMaterialization | dg.AssetCheckEvaluation
DATA_VERSION = "dagster/data_version"
GREEN, RED = "MATERIALIZED", "FAILED"  # Dagster's words for the state of a partition


class Reporter:
    """Compares the lake with Dagster's history. Each event must be stored before the next is asked for."""

    def __init__(self, ledger: Ledger, instance: dg.DagsterInstance) -> None:
        self.ledger, self.instance, self.lineage = ledger, instance, Lineage(ledger)
        self._regions_told: dict[Step, set[str]] = defaultdict(set)

    def register_regions(self) -> list[str]:
        """Make the partitions equal the regions. Returns them in Dagster's order, which ranges follow."""
        name, regions = str(REGIONS.name), set(self.ledger.regions())
        known = self.instance.get_dynamic_partitions(name)
        for gone in set(known) - regions:
            self.instance.delete_dynamic_partition(name, gone)
        if new := sorted(regions - set(known)):
            self.instance.add_dynamic_partitions(name, new)
        return [region for region in known if region in regions] + new

    def region_colours(self, step: Step) -> dict[str, str | None]:
        """GREEN, RED or something else for each region of the step's partitioned asset."""
        key, regions = dg.AssetKey(tables_of(step)[0].name), self.ledger.regions()
        shown = self.instance.get_status_by_partition(key, regions, REGIONS) or {}
        return {region: getattr(shown.get(region), "value", None) for region in regions}

    def colours(self, keys: Collection[dg.AssetKey]) -> dict[dg.AssetKey, str | None]:
        """The same for unpartitioned assets. One is red if a run was to materialise it, and did not."""
        entries = self.entries(keys)
        return {key: _colour(entries.get(key)) for key in keys}

    def entries(self, keys: Iterable[dg.AssetKey]) -> dict[dg.AssetKey, Any]:
        records = self.instance.get_asset_records(list(keys))
        return {record.asset_entry.asset_key: record.asset_entry for record in records}

    def input_events(self) -> Iterator[dg.AssetMaterialization]:
        """One for each file or section that has changed, whose readers then show as unsynced."""
        inputs = self.lineage.inputs
        entries = self.entries(inputs.versions)
        for key, version in inputs.versions.items():
            if _latest_tags(entries.get(key)).get(DATA_VERSION) != version:
                yield dg.AssetMaterialization(
                    key, metadata=inputs.metadata(key), tags={DATA_VERSION: version}
                )

    def region_event(self, step: Step, region: str) -> dg.AssetMaterialization:
        table = tables_of(step)[0]
        self._regions_told[step].add(region)
        return dg.AssetMaterialization(
            table.name,
            partition=region,
            metadata=metadata.of_region(self.ledger.record(step, region), table),
            tags={DATA_VERSION: self.lineage.version(step, table, region)},
        )

    def table_events(
        self, step: Step, always: Collection[dg.AssetKey] = ()
    ) -> Iterator[dg.AssetMaterialization]:
        """For the step's unpartitioned assets that Dagster shows wrongly, and for those in `always`."""
        statuses = self.ledger.statuses(step).values()
        if statuses and not any(status.state == "current" for status in statuses):
            return
        tables = {dg.AssetKey(table.name): table for table in whole_tables(step)}
        versions = {key: self.lineage.version(step, table) for key, table in tables.items()}
        for key, tags in self._unreported(versions, always).items():
            yield dg.AssetMaterialization(key, metadata=self._table_metadata(step, tables[key]), tags=tags)

    def manifest_events(self, always: Collection[dg.AssetKey] = ()) -> Iterator[dg.AssetMaterialization]:
        for key, tags in self._unreported({MANIFEST: manifest.fingerprint_of(self.ledger)}, always).items():
            path = metadata.as_path(self.ledger.store.manifest_path)
            yield dg.AssetMaterialization(key, metadata={"path": path}, tags=tags)

    def step_events(
        self, step: Step, selected: Collection[dg.AssetKey], regions: Collection[str] | None = None
    ) -> Iterator[Event]:
        """All that is left to say of a step that has ended, and the quality checks of what has changed."""
        keys, main = set(), {dg.AssetKey(table.name) for table in tables_of(step)[:1]}
        statuses = self.ledger.statuses(step)
        if step.stage == "regional":
            current = {region for region, status in statuses.items() if status.state == "current"}
            if (
                untold := current.intersection(current if regions is None else regions)
                - self._regions_told[step]
            ):
                # A selected region without an event would turn red, so one that is reused is reported too.
                colours = self.region_colours(step) if main.isdisjoint(selected) else {}
                yield from (
                    self.region_event(step, each) for each in sorted(untold) if colours.get(each) != GREEN
                )
        for event in self.table_events(step, selected):
            keys.add(event.asset_key)
            yield event
        if self._regions_told[step] or any(status.state == "failed" for status in statuses.values()):
            keys |= main
        yield from (
            rule.evaluate(self.ledger) for rule in checks.quality_rules(step) if rule.key.asset_key in keys
        )

    def is_behind(self) -> bool:
        """Whether the lake holds a current result that Dagster does not show as such."""
        for step in self.ledger.steps:
            if any(self.table_events(step)):
                return True
            if step.stage == "regional":
                colours, statuses = self.region_colours(step), self.ledger.statuses(step)
                if any(statuses[each].state == "current" and colours[each] != GREEN for each in colours):
                    return True
        return any(self.manifest_events()) or any(self.input_events())

    def provenance(self, key: dg.AssetKey, version: str, entries: dict[dg.AssetKey, Any]) -> dict[str, str]:
        """Tags that say which version of each parent the asset was made from.

        Dagster calls it "Unsynced" once a parent has another. It writes these tags itself only for a
        step's own outputs, and with the versions from before the step built what it waited for. Their
        spelling is tested, and pyproject.toml pins Dagster's release.
        """
        tags = {
            DATA_VERSION: version,
            "dagster/code_version": "lake",
            "dagster/data_version_is_user_provided": "true",
        }
        for parent in self.lineage.parents[key]:
            latest = entries[parent].last_materialization_record if parent in entries else None
            seen = _latest_tags(entries.get(parent)).get(DATA_VERSION, "NULL")
            name = parent.to_user_string()
            tags[f"dagster/input_data_version/{name}"] = self.lineage.inputs.versions.get(parent, seen)
            # The regions of a partitioned parent are compared with how they stood at this event.
            pointer = latest.storage_id if latest and parent in self.lineage.partitioned else "NULL"
            tags[f"dagster/input_event_pointer/{name}"] = str(pointer)
        return tags

    def _unreported(
        self, versions: dict[dg.AssetKey, str], always: Collection[dg.AssetKey]
    ) -> dict[dg.AssetKey, dict[str, str]]:
        """The tags for each asset that is not green, or is green with other tags."""
        if not versions:
            return {}
        entries = self.entries(set(versions).union(*(self.lineage.parents[key] for key in versions)))
        found = {}
        for key, version in versions.items():
            tags, entry = self.provenance(key, version, entries), entries.get(key)
            if key in always or _colour(entry) != GREEN or not tags.items() <= _latest_tags(entry).items():
                found[key] = tags
        return found

    def _table_metadata(self, step: Step, table: Table) -> dict[str, Any]:
        found = metadata.of_table(self.ledger, step, table)
        # The headers of the user's files are known only once they have been read.
        return found | self.lineage.of_columns(step, table) if step.stage == "ingest" else found


def _latest_tags(entry: Any) -> dict[str, str]:
    latest = entry and entry.last_materialization_record
    return latest.asset_materialization.tags if latest else {}


def _colour(entry: Any) -> str | None:
    if entry is None or not (entry.last_run_id or entry.last_materialization_record):
        return None
    latest = entry.last_materialization_record
    return GREEN if latest and latest.run_id == (entry.last_run_id or "") else RED
