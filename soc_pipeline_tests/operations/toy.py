"""A pipeline of a few lines, for testing the runner at no cost."""

import os

import pandas as pd

from soc_pipeline.app.building import build
from soc_pipeline.app.study import Study
from soc_pipeline.contracts.simus import SIMUS
from soc_pipeline.core.errors import StepError
from soc_pipeline.core.schema import FLOAT, REGION, TEXT, Column, Table
from soc_pipeline.lake.step import Step

N, RAIN = Column("n", FLOAT, ""), Column("rain", FLOAT, "", optional=True)
PLACES = Table(SIMUS.name, "", ("region",), (REGION, N, RAIN))
FITS = Table("fits", "", ("region",), (REGION, N), regional=True)
POOLED = Table("pooled", "", (), (N,))
SHRUNK = Table("shrunk", "", ("region",), (REGION, N), regional=True)
PLANS = Table("plans", "", ("policy", "region"), (Column("policy", TEXT, ""), REGION, N))


def read(job, seed):
    rows = pd.read_csv(job.sources["places"][0])
    job.write(PLACES, rows[[name for name in PLACES.names if name in rows]].assign(n=rows["n"] + seed))


def fit(job, settings):
    if (rows := job.read(PLACES, ["region", "n"]))["n"].min() < 0:
        raise StepError("It is negative.")
    job.write(FITS, rows)


def pool(job, settings):
    job.write(POOLED, pd.DataFrame({"n": [job.read(FITS)["n"].max()]}))


def shrink(job, settings):
    job.write(SHRUNK, job.read(FITS).eval(f"n = n / {job.read(POOLED)['n'][0]}"))


def plan(job, settings):
    if job.part == "dies once" and not (marker := job.folder.with_name("died")).exists():
        marker.touch()
        os._exit(9)
    if job.part == "dies":
        os._exit(9)
    job.write(PLANS, job.read(FITS).assign(policy=job.part))


class Toy:
    def __init__(self, folder):
        self.places, self.lake = folder / "places.csv", folder / "lake"
        self.places.write_text("region,n,rain\nXA01,1,5\nXA02,2,6\n")
        self.policies, self.reader, self.study = ("a", "b"), read, Study(name="toy")

    @property
    def steps(self):
        return (
            Step(
                "read",
                "ingest",
                self.reader,
                (PLACES,),
                settings=lambda study, part: study.seed,
                sources=lambda study: {"places": [self.places]},
            ),
            Step("fit", "regional", fit, (FITS,), (PLACES,)),
            Step("pool", "summary", pool, (POOLED,), (FITS,), needs_all_regions=False),
            Step("shrink", "regional", shrink, (SHRUNK,), (FITS, POOLED)),
            Step("plan", "summary", plan, (PLANS,), (FITS,), parts=lambda study: self.policies),
        )

    def build(self, workers=1, **settings):
        self.study = Study(name="toy", **settings)
        return build(self.study, self.lake, workers, steps=self.steps)

    def values(self, table):
        return sorted(n for path in self.lake.glob(f"tables/{table}/*") for n in pd.read_parquet(path)["n"])
