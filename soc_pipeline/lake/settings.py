"""The `[operation]` section of the study file."""

from zoneinfo import available_timezones

from pydantic import Field, field_validator

from soc_pipeline.core.settings import Section


class Operation(Section):
    """When, where and whether the pipeline runs. Nothing here changes a result."""

    cron: str | None = None
    """When `soc-pipeline ui` refreshes the lake, as in `"0 3 * * *"`. Without it, the schedule is off."""
    timezone: str = "UTC"
    """Time zone of `cron`, as in `"Europe/Vienna"`."""
    workers: int | None = Field(None, ge=1)
    """Processes that build regions and policies. By default one per core, as far as memory allows."""
    dask_scheduler: str | None = None
    """Address of a Dask scheduler whose workers build them instead, as in `"tcp://127.0.0.1:8786"`."""
    accept_missing: tuple[str, ...] = ()
    """Columns, such as `"prcp_mm"`, that the inputs may lack. Otherwise, the run stops if an input loses a
    column that the last run had, or if one weather or EPIC file lacks a needed one that the others have."""

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        if name not in available_timezones():
            raise ValueError(f"'{name}' is not a time zone. Write one like 'Europe/Vienna'.")
        return name
