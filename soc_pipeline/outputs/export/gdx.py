"""GDX, through GAMS's own library. Records go to disk one by one, so memory does not grow with them."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from soc_pipeline.core.errors import InputError
from soc_pipeline.outputs.export.gams import PREFIX, Symbols, domain, relabelled
from soc_pipeline.outputs.export.sheets import Contents, Sheet, through_sql

try:
    import gamspy_base
    from gams.core import gdx
except ImportError:
    raise InputError("GDX needs GAMS's own packages: pip install gamsapi gamspy_base.") from None


def write_gdx(contents: Contents, symbols: Symbols, folder: Path) -> None:
    """The same symbols as the include text, at full precision."""
    handle = gdx.new_gdxHandle_tp()
    loaded, reason = gdx.gdxCreateD(handle, gamspy_base.directory, gdx.GMS_SSSIZE)
    if not loaded:
        raise InputError(f"GAMS's GDX library did not load: {reason}. Reinstall the gdx extra.")
    try:
        if not gdx.gdxOpenWrite(handle, str(folder / "soc.gdx"), "soc-pipeline")[0]:
            raise OSError(f"{folder / 'soc.gdx'} could not be opened.")
        gdx.gdxUELRegisterRawStart(handle)
        for label in symbols.labels.values():
            gdx.gdxUELRegisterRaw(handle, label)
        gdx.gdxUELRegisterDone(handle)
        for name in symbols.sets:
            _write_set(handle, name, symbols)
        for sheet in contents.sheets:
            _write_parameter(handle, sheet, symbols, folder)
        if gdx.gdxErrorCount(handle):
            raise OSError(f"soc.gdx: {gdx.gdxErrorStr(handle, gdx.gdxGetLastError(handle))[1]}")
        if gdx.gdxClose(handle):
            raise OSError("soc.gdx could not be finished.")
    finally:
        gdx.gdxFree(handle)


def _write_set(handle: Any, name: str, symbols: Symbols) -> None:
    values = gdx.doubleArray(gdx.GMS_VAL_MAX)
    gdx.gdxDataWriteStrStart(handle, PREFIX + name, "", 1, gdx.GMS_DT_SET, 0)
    for label, text in symbols.elements(name):
        values[0] = gdx.gdxAddSetText(handle, text)[1] if text else 0
        gdx.gdxDataWriteStr(handle, [label], values)
    gdx.gdxDataWriteDone(handle)


def _write_parameter(handle: Any, sheet: Sheet, symbols: Symbols, scratch: Path) -> None:
    # Raw records must come in the order of their labels' numbers, which count from 1.
    position = {text: i for i, text in enumerate(symbols.labels, 1)}
    names = sorted((column.name for column in sheet.values), key=position.__getitem__)
    numbered = (
        pa.table({key: relabelled(rows[key], position) for key in sheet.keys} | {n: rows[n] for n in names})
        for rows in sheet.pieces()
    )
    items, last = [position[name] for name in names], len(sheet.keys)
    keys, values = gdx.intArray(gdx.GMS_MAX_INDEX_DIM), gdx.doubleArray(gdx.GMS_VAL_MAX)
    gdx.gdxDataWriteRawStart(handle, PREFIX + sheet.name, sheet.description, last + 1, gdx.GMS_DT_PAR, 0)
    gdx.gdxSymbolSetDomain(handle, domain(sheet))
    for batch in through_sql(f"from source order by {', '.join(sheet.keys)}", numbered, scratch):
        labels = np.column_stack([batch[key] for key in sheet.keys])
        numbers = np.column_stack([batch[name].to_numpy(zero_copy_only=False) for name in names])
        numbers[np.isnan(numbers)] = gdx.GMS_SV_NA
        for row_labels, row in zip(labels, numbers, strict=True):
            for i, label in enumerate(row_labels.tolist()):
                keys[i] = label
            for item, number in zip(items, row.tolist(), strict=True):
                if number:  # GAMS stores no zeros
                    keys[last], values[0] = item, number
                    gdx.gdxDataWriteRaw(handle, keys, values)
    gdx.gdxDataWriteDone(handle)
