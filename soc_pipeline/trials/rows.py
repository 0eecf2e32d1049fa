"""A trial's files, long or wide, as rows under our column names."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from soc_pipeline.contracts.simus import SOIL
from soc_pipeline.core.errors import InputError, some
from soc_pipeline.core.schema import FLOAT, TEXT, Column
from soc_pipeline.sources.readers.depths import layers_around
from soc_pipeline.sources.readers.files import fold, split_unit
from soc_pipeline.sources.readers.paths import PARQUET_SUFFIXES
from soc_pipeline.sources.readers.settings import Mapped, TableFormat, as_toml
from soc_pipeline.sources.readers.table import DEPTH, header, read_table
from soc_pipeline.trials.design import as_label
from soc_pipeline.trials.settings import STOCK_UNITS, DepthLayer, Trial

DENSITY, STONES, NITROGEN = "bulk_density_g_cm3", "coarse_fragments_pct", "nitrogen_pct"
AREA = Column("area_ha", FLOAT, "", "ha", (0, 2e9))
MEASURES = (
    Column(DENSITY, FLOAT, "", "g/cm3", (0.02, 2.65), True),
    Column(STONES, FLOAT, "", "%", (0, 99.9), True),
    Column(NITROGEN, FLOAT, "", "%", (0, 100), True),
)
KEYS = ("arm", "label", "plot", "block", "core", "year", "top_cm", "bottom_cm", "depth")  # never empty
SITE_HEADERS = ("site", "location", "farm", "station")  # blocks or plots under these are sites
DEPTH_HEADERS = ("depth", "depth_cm")
UNREAD = "unread: "  # goes before the header of each column that the study does not name


def carbon_column(name: str, stock: bool) -> Column:
    return Column(name, FLOAT, "", "t/ha", (0, 5000)) if stock else Column(name, FLOAT, "", "%", (0, 70))


def covariate_columns(trial: Trial) -> list[Column]:
    """Those named like a SimU's soil quantity have its unit and range."""
    known = {column.name: replace(column, optional=False) for column in SOIL}
    numeric = [known.get(name, Column(name, FLOAT, "")) for name in trial.covariates if name != "baseline"]
    return list(dict.fromkeys([*numeric, *(Column(name, TEXT, "") for name in trial.categories)]))


def stored_in(form: TableFormat, names: tuple[str, ...], unit: str) -> TableFormat:
    """With that unit for those of the columns that state none."""
    stated = {name: _with_unit(form.stated(name), unit) for name in names}
    return form.model_copy(update={"columns": form.columns | stated})


def labelled(rows: pd.DataFrame) -> pd.DataFrame:
    """With one spelling of each label, so that the trial, its fields and the study file agree."""
    texts = rows.select_dtypes("str").items()
    spellings = {
        name: text.map({each: as_label(each) for each in text.dropna().unique()}) for name, text in texts
    }
    return rows.assign(**{name: text.astype("str") for name, text in spellings.items()})


def read_rows(trial: Trial, paths: Sequence[Path], headers: dict[str, str]) -> pd.DataFrame:
    """The rows of all the files, with their `file` and `row`. A wide row becomes one for each layer.

    The columns that the study does not name come as text, under UNREAD and their header. `headers` is filled
    with the files' header for each of our columns.
    """
    pieces, first_row = [], 1
    for path in paths:
        layers = _read_file(trial, path, headers)
        pieces += [rows.assign(file=str(path), row=first_row + np.arange(len(rows))) for rows in layers]
        first_row += len(layers[0])
    return labelled(pd.concat(pieces, ignore_index=True))


def with_layers(trial: Trial, rows: pd.DataFrame, headers: dict[str, str]) -> pd.DataFrame:
    """With `top_cm` and `bottom_cm` wherever the rows say which layer they are, in any way."""
    for name in ("depth", "bottom_cm", "top_cm"):
        if f"{name}_from" in rows and rows[f"{name}_from"].notna().any():
            if rows[f"{name}_from"].isna().any():
                raise InputError(f"'{headers[name]}' mixes ranges with single depths. Write all like 0-10.")
            return rows.assign(top_cm=rows[f"{name}_from"], bottom_cm=rows[name])
    if "top_cm" in rows and "bottom_cm" not in rows:
        raise InputError(
            'Layers that have a top_cm need a bottom_cm. Name it: columns = { bottom_cm = "..." }.'
        )
    if "top_cm" not in rows and "bottom_cm" in rows:
        return rows.assign(top_cm=_tops_above(rows["bottom_cm"].to_numpy()))
    # A single depth that is the same throughout each plot says how deep it was sampled, and is no layer.
    if "top_cm" in rows or "depth" not in rows or rows.groupby("plot")["depth"].nunique().max() == 1:
        return rows
    top, bottom = _layers_of(trial, rows["depth"].to_numpy(), headers["depth"])
    return rows.assign(top_cm=top, bottom_cm=bottom)


def _layers_of(trial: Trial, depths: np.ndarray, heading: str) -> tuple[np.ndarray, np.ndarray]:
    """The tops and bottoms of layers that have one depth each, if it is clear whether middle or bottom."""
    around, depth_cm = layers_around(depths), trial.depth_cm
    could_be_middles = around is not None and around[1].max() >= depth_cm
    could_be_bottoms = depths.min() > 0 and depths.max() >= depth_cm
    if around is not None and could_be_middles:
        only_middles_end_there = depth_cm in around[1] and depth_cm not in depths
        if trial.stated("depth").name or only_middles_end_there or not could_be_bottoms:
            return around
    elif could_be_bottoms and depth_cm in depths:
        return _tops_above(depths), depths
    shown = some([f"{depth:g}" for depth in np.unique(depths)])
    remedies = [
        f"If these are their {what}, add {name} = {as_toml(heading)} to columns."
        for what, name, fits in (
            ("middles", "depth", could_be_middles),
            ("bottoms", "bottom_cm", could_be_bottoms),
        )
        if fits
    ]
    raise InputError(
        f"'{heading}' holds the depths {shown}, which do not settle the layers from 0 to {trial.depth_cm:g} "
        f"cm. {' '.join([*remedies, 'Otherwise write']) if remedies else 'Write'} each as a range, like "
        f"0-10. If the rows are replicates, set average_over = {as_toml([*trial.average_over, heading])}."
    )


def _tops_above(bottoms: np.ndarray) -> np.ndarray:
    """Each layer starts where the next shallower one in the whole table ends."""
    distinct, which = np.unique(bottoms, return_inverse=True)
    return np.append(0, distinct)[which]


def _read_file(trial: Trial, path: Path, headers: dict[str, str]) -> list[pd.DataFrame]:
    """One file's rows: once, or for a wide table once for each of its layers."""
    in_label = [
        column for column in _key_columns(trial) if f"(?P<{column.name}>" in (trial.label_pattern or "")
    ]
    wanted, common = _request(trial, in_label)
    forms = [_with_layer(common, layer) for layer in trial.layers] or [common]
    headings = header(path, forms[0], columns=wanted)
    if not trial.layers and not any(column.name == "bottom_cm" for column in in_label):
        wanted += _depth_column(trial, forms[0], headings, wanted)
    found: dict[str, str] = {}
    aliases = {"depth": DEPTH_HEADERS}
    layers = [
        read_table(
            path, wanted, form, section="trials", filled=KEYS, aliases=aliases, headers=found
        ).to_pandas()
        for form in forms
    ]
    headers.update(found)
    in_all_layers = _unread(trial, path, headings, found)
    if in_label:
        in_all_layers = in_all_layers.join(_from_labels(trial, layers[0]["label"], in_label))
    depths = [layer.model_dump(include={"top_cm", "bottom_cm"}) for layer in trial.layers] or [{}]
    return [rows.join(in_all_layers).assign(**depth) for rows, depth in zip(layers, depths, strict=True)]


def _unread(trial: Trial, path: Path, headings: list[str], found: dict[str, str]) -> pd.DataFrame:
    """As text, the columns that may hide a layer or a sampling, in the rows of samples.

    They are the ones that the study does not name, and those of which it reads only a part, such as the year
    of a date.
    """
    partly_read = {found.get(name) for name in ("year", "label", *trial.keep, *trial.drop)}
    of_layers = {entry.name for layer in trial.layers for entry in layer.mapped.values()}
    read = {*found.values(), *of_layers} - partly_read
    names = [name for name in headings if name and headings.count(name) == 1]
    if path.suffix.lower() in PARQUET_SUFFIXES:
        # Its columns may hold anything, and this skips what is no text.
        table = read_table(path, [], trial.only(()), further=True, section="trials").to_pandas()
        cells = table.map(as_label, na_action="ignore").astype("str").add_prefix(UNREAD)
        names = [name for name in names if name in table]
    else:
        form = trial.model_copy(update={"columns": {UNREAD + name: name for name in names}})
        columns = [Column(UNREAD + name, TEXT, "") for name in names]
        cells = read_table(path, columns, form, section="trials").to_pandas()
    has_keys = cells[[UNREAD + found[key] for key in KEYS if key in found]].notna().any(axis=1)
    return cells.loc[has_keys, [UNREAD + name for name in names if name not in read]].reset_index(drop=True)


def _key_columns(trial: Trial) -> list[Column]:
    """Those that say which sample a row is. Samplings may have names in place of years."""
    named_samplings = any(isinstance(each, str) for each in trial.years or ())
    return [
        Column("arm", FLOAT if trial.dose else TEXT, ""),
        *(Column(name, TEXT, "", optional=True) for name in ("plot", "block", "site", "core")),
        Column("year", TEXT if named_samplings else FLOAT, "", optional=True),
        *(_depth(name) for name in ("top_cm", "bottom_cm")),
    ]


def _depth(name: str) -> Column:
    return Column(name, DEPTH, "", "cm", (0, 2000), optional=True)


def _depth_column(trial: Trial, form: TableFormat, headings: list[str], others: list[Column]) -> list[Column]:
    """The column `depth`, if the study maps it, or if it is there and nothing else gives the layers."""
    if "depth" in (*trial.covariates, *trial.categories, *trial.keep, *trial.drop):
        return []
    ours = {fold(form.stated(column.name).name or column.name) for column in others}
    spare = {fold(split_unit(name)[0]) for name in headings if name not in trial.average_over} - ours
    has_bottoms = form.stated("bottom_cm").name or fold("bottom_cm") in map(fold, headings)
    is_there = not has_bottoms and spare & set(map(fold, DEPTH_HEADERS))
    return [_depth("depth")] if "depth" in form.columns or is_there else []


def _request(trial: Trial, in_label: list[Column]) -> tuple[list[Column], TableFormat]:
    """The columns to read, and the study's settings completed for them."""
    stock = trial.unit in STOCK_UNITS
    needs_baseline = "baseline" in trial.covariates and not trial.years
    columns = [
        *(column for column in _key_columns(trial) if column not in in_label),
        *([Column("label", TEXT, "")] if in_label else []),
        carbon_column("outcome", stock),
        replace(carbon_column("baseline", stock), optional=not needs_baseline),
        replace(AREA, optional=True),
        *(replace(c, name=prefix + c.name) for c in MEASURES for prefix in ("", "baseline_") if not stock),
    ]
    further = covariate_columns(trial) + [Column(name, TEXT, "") for name in (*trial.keep, *trial.drop)]
    ours = {column.name for column in (*columns, *in_label)}
    added = {column.name: column for column in reversed(further) if column.name not in ours}

    # A column whose header is stated may share it with another, as a site does with the block.
    stated: dict[str, str | Mapped] = {name: name for name in added}
    if "site" in (column.name for column in columns):
        named = [*(trial.stated(name).name or "" for name in ("plot", "block")), *trial.categories]
        if sites := [name for name in named if fold(name) in SITE_HEADERS]:
            stated["site"] = trial.stated(sites[0]).name or sites[0]
    form = trial.model_copy(update={"columns": stated | trial.columns})
    return [*columns, *added.values()], stored_in(form, ("outcome", "baseline"), trial.unit)


def _with_layer(form: TableFormat, layer: DepthLayer) -> TableFormat:
    """With the columns of one layer of a wide table. They take their units from `form` if they state none."""
    own = {name: _with_unit(entry, form.stated(name).unit) for name, entry in layer.mapped.items()}
    return form.model_copy(update={"columns": form.columns | own})


def _from_labels(trial: Trial, labels: pd.Series, columns: list[Column]) -> pd.DataFrame:
    """The columns that `label_pattern` finds in each label."""
    groups = labels.str.extract(str(trial.label_pattern))[[column.name for column in columns]]
    if (unmatched := groups.isna().any(axis=1)).any():
        raise InputError(
            f"label_pattern does not match {some([repr(label) for label in labels[unmatched]], 3)}. "
            "Correct the label or the pattern."
        )
    form = TableFormat(decimal_mark=".")
    return read_table(groups, columns, form, section="trials", label="label_pattern", filled=KEYS).to_pandas()


def _with_unit(entry: Mapped, unit: str | None) -> Mapped:
    return entry.model_copy(update={"unit": entry.unit or unit})
