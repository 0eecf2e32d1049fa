"""The `[epic]` section of the study file."""

import re
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from soc_pipeline.core.settings import Paths, Section, Year
from soc_pipeline.sources.readers.settings import Label, TableSource

Labels = Label | tuple[Label, ...] | None
_CONVENTIONAL = {"", "none", "conventional", "contill", "conv", "ct"}


def named_practice(label: str) -> str | None:
    """The label, or None if it stands for conventional practice."""
    return None if label.lower() in _CONVENTIONAL else label


class EpicSelect(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    scenario: Labels = None
    """Keep only these scenarios."""
    crop: Labels = None
    """Keep only the monocultures of these crops. A rotation of several crops is always kept whole."""
    rotation: Labels = None
    """Keep only these rotations."""
    irrigation: Labels = None
    """Keep only these water regimes."""

    def chosen(self) -> dict[str, tuple[str, ...]]:
        return {name: (kept,) if isinstance(kept, str) else kept for name, kept in self if kept is not None}


class EpicScenario(Section):
    n_applied_kg_ha: float | None = Field(None, ge=0, le=2000)
    """N applied in kg/ha a year, organic N included, for the rows that have none."""
    organic_n_kg_ha: float | None = Field(None, ge=0, le=2000)
    """The part of that N which comes in manure or compost, for the rows that have none."""
    residue_retention_pct: float | None = Field(None, ge=0, le=100)
    """Share of residue left on the field in %, for the rows that have none."""
    practice: Label | None = None
    """Categorical practice, such as `mintill`, or `conventional` for none. Overrides the files."""
    start_year: Year | None = None
    """First year in which its runs follow it, for the rows that have none. Until then they follow the
    baseline."""
    end_year: Year | None = None
    """Last year in which its runs follow it, for the rows that have none."""

    @property
    def named_practice(self) -> str | None:
        return named_practice(self.practice or "")


class Epic(TableSource):
    path: Paths
    """The hypercube's tables, or EPIC's own files: a file, a folder, a glob, or a list of them."""
    format: Literal["table", "native"] = "table"
    """`native` reads EPIC's own `.ACM`, `.ACY`, `.ANN` and `.ACN` files."""
    name_pattern: str | None = None
    """Regular expression for a file's name, with folders if needed. Each
    named group becomes a column. Native files need the groups `simu_id` and `scenario`."""
    soc_depth_cm: float = Field(30, gt=0, le=1000)
    """Depth of EPIC's carbon stock in cm: for `OCPD`, its parameter 16. Default: the IPCC's topsoil."""
    select: EpicSelect = EpicSelect()
    """Which runs to keep."""
    weights: TableSource | None = None
    """Table of `area_ha` (or `share`) by any of `crop`, `rotation` and `irrigation`, and optionally by
    `simu_id` or `region`. Parallel runs of a SimU and scenario are averaged with these weights."""
    systems: TableSource | None = None
    """Table of the cropping systems to keep apart, laid out like `weights`. Each SimU's system is then a unit
    with its own area, and with its own `baseline` if the table has that column."""
    climate: Label | None = None
    """The one climate to use. Unset, all that the files hold are kept. Each continues the historical run."""
    historical_climate: Label | None = None
    """Label of the historical run, if it is not a usual one such as `hist` or `historical`."""
    accept_other_rotation: bool = False
    """Accept effects against a baseline that has another rotation, crop mix or irrigation."""
    scenarios: dict[Label, EpicScenario] = {}  # noqa: RUF012 (pydantic copies defaults)
    """What the files do not say about a scenario, by its name. A baseline that was not run is interpolated
    from its N and retention."""

    @field_validator("name_pattern")
    @classmethod
    def _is_a_pattern(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"is not a regular expression: {error}") from None
        return pattern

    @model_validator(mode="after")
    def _names_identify_native_runs(self) -> Self:
        groups = set(re.compile(self.name_pattern or "").groupindex)
        if self.format == "native" and not (
            "simu_id" in groups and groups & {"scenario", "fertilisation", "tillage"}
        ):
            raise ValueError(
                "EPIC's own files name neither SimU nor scenario, so name_pattern must find both in the "
                r"file's name, as in name_pattern = '(?P<simu_id>\d+)_(?P<scenario>.+)'"
            )
        return self


@dataclass(frozen=True)
class HypercubeSettings:
    """All that the study file says of reading EPIC's output."""

    epic: Epic
    exclude_regions: tuple[str, ...] = ()
    soil_depth_cm: float = 30
    compare_regions: bool = True  # whether a `region` in the files is of the study's own zoning
    baseline: str | dict[str, str] | None = None  # needed only without `simus`
    accept_missing: tuple[str, ...] = ()  # columns that only some of the files need have
