"""Keep a `RegionModel` in the lake as plain arrays, and load it again."""

from collections.abc import Iterator
from dataclasses import MISSING, fields, is_dataclass
from typing import Any, get_origin

import numpy as np
import pandas as pd
import pyarrow as pa

from soc_pipeline.contracts.simus import SIMUS
from soc_pipeline.core.errors import InputError
from soc_pipeline.core.unit_ids import for_steps
from soc_pipeline.lake.query import Lake
from soc_pipeline.metamodel.model import RegionModel
from soc_pipeline.metamodel.tables import MODEL_ARRAYS, MODEL_SIMUS

_COLUMNS = {"f": "numbers", "i": "integers", "U": "labels"}  # by numpy's kinds


def load_model(lake: Lake, region: str) -> RegionModel:
    """The `pools` model of one region of an opened lake."""
    rows = lake.arrow(MODEL_ARRAYS.name, region)
    if not len(rows):
        raise InputError(f"The lake has no pools model of region {region!r}.")
    return model_from_arrays(rows)


def modelled_simus(lake: Lake) -> pd.DataFrame:
    """The rows of `simus` that have a model and a baseline, under the ids that the models know them by."""
    if MODEL_SIMUS.name in lake.tables:
        models = for_steps(lake.arrow(MODEL_SIMUS.name, columns=["simu_id", "baseline"])).to_pandas()
        simus = for_steps(lake.arrow(SIMUS.name)).to_pandas()
        if len(simus := simus[simus.simu_id.isin(models.simu_id[models.baseline.notna()])]):
            return simus
    raise InputError(
        f"{lake.root} has no model of a baseline. Run a study that has runs and a baseline first."
    )


def model_from_arrays(rows: pa.Table) -> RegionModel:
    """The model that one region's rows of `model_arrays` hold."""
    arrays, names, shapes = {}, rows["name"].to_pylist(), rows["shape"].to_pylist()
    for column in _COLUMNS.values():
        cells = rows[column].combine_chunks()
        values, ends = cells.values.to_numpy(zero_copy_only=False), cells.offsets.to_pylist()
        for row in np.flatnonzero(cells.is_valid()).tolist():
            arrays[names[row]] = values[ends[row] : ends[row + 1]].reshape(shapes[row])
    return _assemble(RegionModel, arrays, "")


def model_arrays(model: RegionModel) -> pa.Table:
    """One row for each attribute, under its dotted name, such as `sites.simu_ids`."""
    named = dict(_flatten(model, ""))
    columns = {"region": [model.region] * len(named), "name": list(named)}
    lists: dict[str, list] = {"shape": [values.shape for values in named.values()]}
    for kind, column in _COLUMNS.items():
        lists[column] = [values.ravel() if values.dtype.kind == kind else None for values in named.values()]
    return pa.table(
        columns | {name: pa.array(cells, MODEL_ARRAYS[name].type) for name, cells in lists.items()}
    )


def _flatten(part: Any, prefix: str) -> Iterator[tuple[str, np.ndarray]]:
    for field in fields(part):
        value = getattr(part, field.name)
        if is_dataclass(value):
            yield from _flatten(value, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, np.asarray(value, {tuple: str, bool: int}.get(type(value)))


def _assemble(kind: Any, arrays: dict[str, np.ndarray], name: str) -> Any:
    """The value of this type and dotted name. An attribute that an older lake lacks takes its default."""
    if kind is np.ndarray:
        return arrays[name]
    if isinstance(kind, type) and is_dataclass(kind):
        values = {}
        for field in fields(kind):
            dotted = f"{name}.{field.name}".lstrip(".")
            required = field.default is MISSING and field.default_factory is MISSING
            if required or dotted in arrays or is_dataclass(field.type):
                values[field.name] = _assemble(field.type, arrays, dotted)
        return kind(**values)
    return tuple(arrays[name]) if get_origin(kind) is tuple else kind(arrays[name].item())
