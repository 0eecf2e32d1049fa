"""The asset graph as the UI shows it."""

from pathlib import Path

import dagster as dg
import pytest
import sqlalchemy

import soc_pipeline
from soc_pipeline.app.building import bind
from soc_pipeline.app.orchestration.graph import build_defs
from soc_pipeline.app.orchestration.instance import connections_kept_open, open_instance
from soc_pipeline.app.orchestration.specs import REGIONS
from soc_pipeline.app.pipeline import TABLES
from soc_pipeline.app.study import load_study
from soc_pipeline.lake.store import Store

PACKAGE = Path(soc_pipeline.__file__).parent


@pytest.fixture(scope="module")
def specs(original):
    defs = build_defs(load_study(original.study), original.lake)
    dg.Definitions.validate_loadable(defs)
    return {spec.key.to_user_string(): spec for spec in defs.resolve_all_asset_specs()}


def parents(specs, name):
    return {dep.asset_key.to_user_string() for dep in specs[name].deps}


def ancestors(specs, name):
    found, waiting = set(), [name]
    while waiting:
        new = parents(specs, waiting.pop()) - found
        found, waiting = found | new, [*waiting, *new]
    return found


def test_lineage_runs_from_files_to_policy(specs):
    found = ancestors(specs, "policy_summary")
    assert {"option_responses", "coefficients", "hypercube", "simus", "weather_monthly"} <= found
    assert len([name for name in found if name.startswith("files/")]) >= 5
    assert {name for name, spec in specs.items() if spec.partitions_def} >= {
        "coefficients",
        "projections",
        "options",
    }


def test_every_table_is_a_described_asset(specs, original):
    for folder in (original.lake / "tables").iterdir():
        spec = specs[folder.name]
        assert spec.description and spec.group_name != "default"
        assert [column.name for column in spec.metadata["dagster/column_schema"].columns] == TABLES[
            folder.name
        ].names
    gain = specs["options"].metadata["dagster/column_lineage"].deps_by_column["soc_gain_t_c_ha"]
    assert gain and {dep.asset_key.to_user_string() for dep in gain} <= specs.keys()


def test_column_lineage_names_real_columns():
    origins = {origin for table in TABLES.values() for column in table.columns for origin in column.made_from}
    assert not origins - {f"{table.name}.{name}" for table in TABLES.values() for name in table.names}


def test_an_assets_parents_are_what_its_step_reads(specs, original):
    workflow = bind(load_study(original.study))
    for step in workflow.steps:
        read = {table.name for table in step.reads} & workflow.writers.keys()
        for table in step.writes if step.stage != "report" else ():
            tables = {name for name in parents(specs, table.name) if "/" not in name}
            assert tables - {step.writes[0].name} == read, table.name
    assert "model_arrays" in parents(specs, "projections")
    assert "study/policies" in parents(specs, "policy_summary")
    assert "study/models" in parents(specs, "coefficients") and "study/prices" not in ancestors(
        specs, "projections"
    )


def test_file_assets_list_their_files_and_columns_name_their_headers(specs):
    assert specs["files/epic"].metadata["files"] == "hypercube.parquet"
    for table, column, header in [
        ("hypercube", "simu_id", "simu"),
        ("weather_monthly", "prcp_mm", "PRECIPITATION"),
    ]:
        origins = specs[table].metadata["dagster/column_lineage"].deps_by_column[column]
        assert [dep.column_name for dep in origins if dep.asset_key.path[0] == "files"] == [header]


def test_every_job_says_what_it_does(original):
    defs = build_defs(load_study(original.study), original.lake)
    assert all(job.description for job in defs.jobs) and "update_everything" in [
        job.name for job in defs.jobs
    ]


def test_a_new_lake_is_ingested_at_once_and_a_policy_builds_what_it_waits_for(fresh, original):
    defs = build_defs(load_study(fresh.study), fresh.lake)
    with dg.instance_for_test() as instance:
        (first,) = defs.resolve_sensor_def("watch_lake")(
            dg.build_sensor_context(instance=instance)
        ).run_requests
        defs.resolve_job_def(first.job_name).execute_in_process(instance=instance)
        assert instance.get_dynamic_partitions("regions") == fresh.regions

        policy = [dg.AssetKey("policy_summary")]
        defs.resolve_job_def("summary_job").execute_in_process(instance=instance, asset_selection=policy)
        assert fresh.sql("from policy_summary").equals(original.sql("from policy_summary"))
        shown = instance.get_status_by_partition(dg.AssetKey("coefficients"), fresh.regions, REGIONS)
        assert {status.value for status in shown.values()} == {"MATERIALIZED"}


def test_the_schedule_mends_assets_that_a_broken_file_left_red(built):
    defs = build_defs(load_study(built.study), built.lake)
    everything, refresh = defs.resolve_job_def("update_everything"), defs.resolve_schedule_def("refresh")
    with dg.instance_for_test() as instance:
        context = dg.build_schedule_context(instance=instance)
        everything.execute_in_process(instance=instance)
        assert refresh.evaluate_tick(context).skip_message == "Nothing has changed."

        path = built.study.with_name("hypercube.parquet")
        good = path.read_bytes()
        path.write_text("broken")
        assert (
            not defs.resolve_job_def("ingest_job")
            .execute_in_process(instance=instance, raise_on_error=False)
            .success
        )
        path.write_bytes(good)
        assert refresh.evaluate_tick(context).run_requests
        everything.execute_in_process(instance=instance)
        assert refresh.evaluate_tick(context).skip_message == "Nothing has changed."


def test_events_are_stored_without_a_new_engine_for_each(tmp_path):
    dialects = set()

    def note(connection):
        dialects.add(connection.dialect)  # each engine has its own

    with open_instance(Store(tmp_path)) as instance:
        with connections_kept_open(instance):
            instance.report_runless_asset_event(dg.AssetMaterialization("first", tags={"a": "b"}))
            sqlalchemy.event.listen(sqlalchemy.Engine, "engine_connect", note)
            for name in "abcde":
                instance.report_runless_asset_event(dg.AssetMaterialization(name, tags={"a": "b"}))
            sqlalchemy.event.remove(sqlalchemy.Engine, "engine_connect", note)
        assert len(dialects) == 2  # the run's database and the index
        assert len(instance.get_asset_keys()) == 6


def test_dagster_dev_and_the_ui_share_their_settings():
    settings = (PACKAGE / "app/orchestration/dagster.yaml").read_text()
    assert (Path(__file__).parents[2] / "dagster.yaml").read_text() == settings
    assert "telemetry:\n  enabled: false" in settings
