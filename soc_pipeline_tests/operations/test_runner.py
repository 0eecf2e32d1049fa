"""The runner's rules, on a toy pipeline."""

import os
import pickle
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path, PureWindowsPath

import duckdb
import pandas as pd
import pytest

from soc_pipeline import open_lake
from soc_pipeline.app.building import build, open_build
from soc_pipeline.app.locate import study_and_lake
from soc_pipeline.app.study import Study, load_study
from soc_pipeline.core.errors import InputError
from soc_pipeline.lake import code, digests, paths, process, publishing, workers
from soc_pipeline.lake.settings import Operation
from soc_pipeline.lake.step import Step
from soc_pipeline.lake.store import Store
from soc_pipeline_tests.operations import toy as toy_steps
from soc_pipeline_tests.operations.toy import FITS, PLACES, PLANS, POOLED, SHRUNK


def test_regions_can_share_what_they_learn_and_a_failed_one_holds_up_no_other(toy):
    assert toy.build() == [] and toy.values("shrunk") == [0.5, 1]
    toy.places.write_text("region,n,rain\nXA01,1,5\nXA02,-2,6\n")
    assert [str(failure) for failure in toy.build()] == ["fit XA02: It is negative."]
    assert toy.values("shrunk") == [1] and toy.values("plans") == []


def _pool_once_a_plan_is_built(job, settings):
    deadline = time.monotonic() + 120
    while not list(job.folder.parents[2].glob("tables/plans/*")):
        assert time.monotonic() < deadline, "the later step waited for this one"
        time.sleep(0.02)
    toy_steps.pool(job, settings)


def test_a_step_does_not_wait_for_an_earlier_one_that_it_does_not_read(toy):
    read, fit, pool, *rest = toy.steps
    steps = (read, fit, replace(pool, run=_pool_once_a_plan_is_built), *rest)
    assert build(toy.study, toy.lake, 2, steps=steps) == []
    assert toy.values("shrunk") == [0.5, 1]


def _multiples(job, factors):
    rows = job.read(PLACES, ["region", "n"])
    job.write(PLANS, pd.concat(rows.assign(policy=str(each), n=rows["n"] * each) for each in factors))


def _own_multiple(job, factor):
    job.write(POOLED, job.read(PLANS).query(f"policy == '{factor}'")[["n"]].sum().to_frame().T)


def test_a_part_that_reads_its_own_rows_is_not_rebuilt_for_another_s(toy):
    def built(factors, seed=0):
        steps = (
            toy.steps[0],
            Step(
                "rows", "regional", _multiples, (PLANS,), (PLACES,), settings=lambda *_: [*factors.values()]
            ),
            Step(
                "sum",
                "summary",
                _own_multiple,
                (POOLED,),
                (PLANS,),
                settings=lambda _, part: factors[part],
                parts=lambda _: [*factors],
                own_rows_of=(PLANS,),
            ),
        )
        assert build(Study(name="toy", seed=seed), toy.lake, 1, steps=steps) == []
        return [part for part in factors if Store(toy.lake).records()["sum", part].seconds]

    assert built({"a": 1, "b": 2}) == ["a", "b"]
    assert built({"a": 1, "b": 5}) == ["b"] and toy.values("pooled") == [3, 15]
    assert built({"a": 1, "b": 5}, seed=1) == ["a", "b"] and toy.values("pooled") == [5, 25]


class _Threads(ThreadPoolExecutor):
    """Stands in for the worker processes, which are slow to start. Its jobs end in any order."""

    def submit(self, run, task):
        delay_s = random.Random(repr(task.recipe)).uniform(0, 0.01)
        return super().submit(lambda: time.sleep(delay_s) or run(task))

    def shutdown(self, kill_workers):
        super().shutdown(cancel_futures=True)


def test_after_any_edits_and_partial_runs_the_lake_equals_a_fresh_one(toy, tmp_path, monkeypatch):
    def tables(lake):
        return {path.relative_to(lake): path.read_bytes() for path in lake.glob("tables/*/*")}

    monkeypatch.setattr(process, "local_pool", _Threads)
    monkeypatch.setattr(process, "prepare_for_jobs", lambda: None)
    rng, places = random.Random(1), {"XA01": 1, "XA02": 2, "XA03": 3}
    for turn in range(12):
        places[rng.choice(["XA02", "XA03"])] = rng.choice([-1, 2, 2, 5, 5, None])  # -1 fails its region
        toy.places.write_text("region,n\n" + "".join(f"{code},{n}\n" for code, n in places.items() if n))
        toy.policies = rng.choice([("a", "b"), ("a", "b"), ("b", "c")])
        regions, stop = rng.choice([(None, None), (None, None), (["XA01"], None), (None, rng.randrange(8))])
        with open_build(toy.study, toy.lake, 3, steps=toy.steps) as writer:
            writer.head_start(regions)
            list(islice(writer.run(*writer.workflow.steps, regions=regions), stop))
            failures = [str(each) for each in writer.failures()]
        fresh = tmp_path / f"fresh {turn}"
        expected = [str(each) for each in build(toy.study, fresh, 1, steps=toy.steps)]
        if regions is None and stop is None:
            assert tables(toy.lake) == tables(fresh) and failures == expected
        else:  # an answer may be missing, but is never out of date
            answers = {item for item in tables(toy.lake).items() if item[0].parent.name == "plans"}
            assert answers <= set(tables(fresh).items())


def test_a_withdrawn_result_that_was_damaged_meanwhile_is_not_put_back(toy):
    toy.build()
    good = toy.places.read_text()
    toy.places.write_text("region,n,rain\nXA01,1,5\nXA02,-2,6\n")
    toy.build()
    (toy.lake / "_state/outdated/plan/a/tables/plans/a.parquet").write_bytes(b"PAR1")
    toy.places.write_text(good)
    assert toy.build() == [] and toy.values("plans") == [1, 1, 2, 2]


def test_a_table_may_pass_from_one_step_to_another(toy):
    read, fit, pool, shrink, _ = toy.steps
    both = replace(shrink, run=_fit_and_shrink, writes=(FITS, SHRUNK), reads=(PLACES,))
    for steps in ((read, both), (read, fit, pool, shrink)):
        assert build(toy.study, toy.lake, 1, steps=steps) == []
        assert toy.values("fits") == [1, 2]


def test_an_upgraded_library_rebuilds_what_the_old_one_made(toy, monkeypatch):
    def recipe():
        toy.build()
        return Store(toy.lake).records()["fit", "XA01"].recipe

    before = recipe()
    monkeypatch.setitem(code.library_versions(), "numpy", "99")
    assert recipe() != before


def test_a_damaged_manifest_does_not_hide_a_lost_variable(toy):
    toy.build()
    toy.places.write_text("region,n,RAIN\nXA01,1,5\nXA02,2,6\n")
    (toy.lake / "manifest.json").write_text("")
    with pytest.raises(InputError, match="the last run read rain"):
        toy.build()


def test_a_lake_in_another_project_is_not_taken_for_that_project_s(toy, tmp_path):
    for name in ("ours", "theirs"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "study.toml").write_text(f'name = "{name}"')
    build(load_study(tmp_path / "ours"), tmp_path / "ours/lake", 1, steps=toy.steps)
    moved = (tmp_path / "ours/lake").rename(tmp_path / "theirs/lake")
    assert study_and_lake(None, str(moved))[0].name == "ours"


def _fit_and_shrink(job, settings):
    for table in (FITS, SHRUNK):
        job.write(table, job.read(PLACES, ["region", "n"]))


def test_settings_are_hashed_as_a_step_sees_them():
    @dataclass(frozen=True)
    class Given:
        value: object

    unlike = [Operation(), Operation(timezone="UTC"), {"a": 1, "b": 2}, {"b": 2, "a": 1}, {(1, 2): 1}, 1, "1"]
    assert len({digests.of_settings(Given(value))[0] for value in unlike}) == len(unlike)
    assert digests.of_settings({"x", "y"}) == digests.of_settings({"y", "x"})
    assert digests.of_settings(Given([Operation()]))[1] == {Given, Operation}


def test_a_stop_between_any_two_renames_leaves_no_stale_answer(toy, monkeypatch):
    move = publishing.move

    def is_stopped_after(moves):
        left = iter(range(moves))

        def move_or_stop(source, target):
            if next(left, None) is None:
                raise KeyboardInterrupt
            move(source, target)

        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            patch.setattr(publishing, "move", move_or_stop)
            toy.build(seed=20)
            return False
        return True

    moves = 0
    while toy.build(seed=10) == [] and is_stopped_after(moves := moves + 1):
        assert set(toy.values("plans")) <= set(toy.values("simus"))
        seed = (10, 20)[moves % 2]  # going back must work as well as going on
        toy.build(seed=seed)
        assert set(toy.values("plans")) == set(toy.values("simus")) == {seed + 1, seed + 2}
    assert moves > 30


def test_whatever_a_record_vouches_for_was_flushed(toy, monkeypatch):
    flushed = set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: flushed.add(os.fstat(descriptor).st_ino))
    toy.build()
    files = [*toy.lake.glob("tables/*/*"), toy.lake / "catalog.duckdb", toy.lake / "_state/lake"]
    assert {file.stat().st_ino for file in files} <= flushed


def test_a_part_whose_worker_dies_is_tried_again_and_then_fails_alone(toy, capfd):
    toy.policies = ("a", "dies once")
    assert toy.build(workers=2) == [] and len(toy.values("plans")) == 4
    toy.policies = ("c", "dies", "b")
    failures = toy.build(workers=2)
    assert [failure.part for failure in failures] == ["dies"] and "memory" in failures[0].reason
    assert set(open_lake(toy.lake).sql("from plans")["policy"]) == {"b", "c"}
    assert capfd.readouterr().err == ""


def test_only_recorded_files_count_and_a_run_sets_the_others_aside(toy):
    toy.build()
    fits = toy.lake / "tables/fits"
    (fits / "XA01 (conflicted copy).parquet").write_bytes((fits / "XA01.parquet").read_bytes())
    (fits / "._XA01.parquet").write_bytes(b"\0\5\26\7")
    assert len(open_lake(toy.lake).sql("from fits")) == len(open_lake(toy.lake).arrow("fits")) == 2
    with duckdb.connect(toy.lake / "catalog.duckdb", read_only=True) as catalogue:
        assert catalogue.execute("from fits order by n").fetchall() == [("XA01", 1), ("XA02", 2)]

    (toy.lake / "_state/records/plan/b.json").unlink()
    toy.policies = ("a", "renamed")
    toy.build()
    assert sorted(path.name for path in toy.lake.glob("_state/set_aside/*/tables/*/*")) == [
        "._XA01.parquet",
        "XA01 (conflicted copy).parquet",
        "b.parquet",
    ]
    assert sorted(path.stem for path in toy.lake.glob("tables/plans/*")) == ["a", "renamed"]


def test_a_reader_is_warned_of_a_lost_file(toy):
    toy.build()
    (toy.lake / "tables/fits/XA01.parquet").unlink()
    with pytest.warns(UserWarning, match="fits lacks XA01.parquet"):
        open_lake(toy.lake).sql("from fits")


def test_a_policy_may_have_the_name_of_a_region(toy):
    toy.policies = ("XA01", "other")
    toy.build()
    assert open_lake(toy.lake).arrow("plans", "XA01")["policy"].to_pylist() == ["XA01", "other"]


def test_a_listed_lake_can_be_sent_to_a_worker_and_reads_some_columns(toy):
    toy.build()
    lake = pickle.loads(pickle.dumps(open_lake(toy.lake).as_of_now()))
    assert lake.tables == open_lake(toy.lake).tables
    for table in ("fits", "simus"):
        assert lake.arrow(table, "XA02", ["n", "absent"]).to_pylist() == [{"n": 2}]


def _read_during_edits(job, seed):
    """The file is edited just before it is read, as often as the file `edits` has lines."""
    places = job.sources["places"][0]
    first, _, rest = places.with_name("edits").read_text().partition("\n")
    places.with_name("edits").write_text(rest)
    if first:
        places.write_text(f"region,n\nXA01,{first}\n")
    toy_steps.read(job, seed)


def test_a_file_edited_between_hashing_and_reading_is_read_again(toy):
    toy.reader, before = _read_during_edits, "region,n\nXA01,1\n"
    toy.places.write_text(before)
    toy.places.with_name("edits").write_text("70\n")
    toy.build()
    assert toy.values("simus") == [70]
    toy.places.write_text(before)  # its digest must not be on record for the edited rows
    toy.build()
    assert toy.values("simus") == [1]

    toy.places.with_name("edits").write_text("10\n200\n3000\n")
    with pytest.raises(InputError, match=r"places\.csv keeps changing"):
        toy.build(seed=1)


@pytest.mark.parametrize("text", ["region,n,RAIN\nXA01,1,5\nXA02,2,6\n", "region,n,rain\nXA01,1,\nXA02,2,\n"])
def test_a_lost_variable_stops_the_run_until_the_study_accepts_it(toy, text):
    toy.build()
    toy.places.write_text(text)
    for unrelated in ({}, {"seed": 1}):
        with pytest.raises(InputError, match=r'places\.csv.*accept_missing = \["rain"\] under \[operation\]'):
            toy.build(**unrelated)
    assert open_lake(toy.lake).sql("select sum(rain) from simus").iloc[0, 0] == 11
    assert toy.build(operation={"accept_missing": ["rain"]}) == []


def test_without_a_change_time_an_edit_that_keeps_size_and_date_is_seen(toy, monkeypatch):
    """As on Windows, where `st_ctime` is the time of creation."""
    monkeypatch.setattr(digests, "HAS_CHANGE_TIME", False)
    monkeypatch.setattr(digests, "stamp", lambda path: [os.stat(path).st_size, 0, 0])
    toy.build()
    toy.places.write_text(toy.places.read_text().replace(",2,", ",3,"))
    toy.build()
    assert toy.values("simus") == [1, 3]


def test_a_catalogue_that_windows_holds_open_is_named_and_spares_the_tables(toy, monkeypatch):
    toy.build()
    replace = Path.replace

    def refuse(source, target):
        if target.name == "catalog.duckdb":
            raise PermissionError
        return replace(source, target)

    toy.policies = ("c",)
    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"catalog\.duckdb is open in another"):
        patch.setattr(Path, "replace", refuse)
        toy.build()
    assert set(open_lake(toy.lake).sql("from plans")["policy"]) == {"c"}
    toy.build()
    with duckdb.connect(toy.lake / "catalog.duckdb", read_only=True) as catalogue:
        assert catalogue.execute("select distinct policy from plans").fetchall() == [("c",)]


def test_the_limits_of_windows(monkeypatch):
    assert paths.relative(PureWindowsPath("D:/data/a.csv"), PureWindowsPath("C:/study")) == "D:/data/a.csv"
    monkeypatch.setattr(sys, "platform", "win32")
    assert workers.worker_count(128) <= 61


def test_the_catalogue_is_in_the_format_of_duckdb_1_0(toy):
    toy.build()
    with duckdb.connect(toy.lake / "catalog.duckdb", read_only=True) as catalogue:
        (tags,) = catalogue.execute("select tags from duckdb_databases() where not internal").fetchall()[0]
    assert tags["storage_version"].startswith("v1.0.0")
