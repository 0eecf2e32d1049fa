"""Write an export: whole files or none, and over nothing but an earlier export."""

from collections.abc import Collection
from pathlib import Path

from threadpoolctl import threadpool_limits

from soc_pipeline.core.errors import InputError, some
from soc_pipeline.lake.publishing import PublishedFolder
from soc_pipeline.lake.query import Lake
from soc_pipeline.lake.upkeep import EXPORT_RECORD
from soc_pipeline.outputs.export import gams
from soc_pipeline.outputs.export.gather import ExportedStudy, gathered
from soc_pipeline.outputs.export.iamc import write_iamc
from soc_pipeline.outputs.export.sheets import Contents

README = "soc_readme.txt"
_MODEL = ("coefficients", "covariates", "sites")
FILES = {
    "gams": (*(f"soc_{name}.gms" for name in ("sets", "responses", "units", *_MODEL)), gams.LABELS),
    "gdx": ("soc.gdx", gams.LABELS),
    "iamc": tuple(f"soc_{name}.csv" for name in ("iamc", *_MODEL)),
    "gpkg": ("soc.gpkg",),
}


def write_export(study: ExportedStudy, folder: Path, formats: Collection[str], made_from: str) -> list[Path]:
    """Write the study's `[export]` into `folder`, in any of "gams", "gdx", "iamc" and "gpkg".

    An earlier export's files in other formats stay if they were `made_from` the same, and are removed if not.
    """
    if not formats or set(formats) - set(FILES):
        raise InputError(f"Choose formats among {some(FILES)}, not {list(formats)}.")
    if "gdx" in formats:
        import soc_pipeline.outputs.export.gdx  # noqa: F401 (refuses at once if GAMS's packages are missing)
    target = PublishedFolder(Path(folder), EXPORT_RECORD)
    wanted = [README, *(name for each in formats for name in FILES[each])]
    with target.drafting(wanted) as drafts, threadpool_limits(1):
        with gathered(study, drafts, by_simu=set(formats) != {"iamc"}, by_zone="iamc" in formats) as contents:
            _write_formats(contents, study.lake, drafts, formats)
        return target.publish(drafts, wanted, made_from)


def _write_formats(contents: Contents, lake: Lake, folder: Path, formats: Collection[str]) -> None:
    if "gpkg" in formats:  # first, since it can begin before the last region is done
        from soc_pipeline.outputs.export.geopackage import write_geopackage

        write_geopackage(contents, lake, folder)
    if "iamc" in formats:
        write_iamc(contents, folder)
    if "gams" in formats or "gdx" in formats:
        symbols = gams.Symbols.of(contents)
        gams.write_labels(symbols, folder)
    if "gams" in formats:
        gams.write_gams(contents, symbols, folder)
    if "gdx" in formats:
        from soc_pipeline.outputs.export.gdx import write_gdx

        write_gdx(contents, symbols, folder)
    lines = list(contents.about)
    for sheet in contents.sheets:
        lines += ["", f"{sheet.name} ({', '.join(sheet.keys)}): {sheet.description}"]
        lines += [f"  {name}: {text}" for name, text in sheet.items.items()]
    (folder / README).write_text("\n".join(lines) + "\n", encoding="utf-8")
