"""The table `simus`: sites, raster means, weather cells and baselines, joined without losing a row."""

import numpy as np
import pandas as pd

from soc_pipeline.contracts.simus import SOIL
from soc_pipeline.core import sql
from soc_pipeline.core.errors import InStudy, Problems, some
from soc_pipeline.core.notes import Notes
from soc_pipeline.core.places import ELSEWHERE, at_place
from soc_pipeline.core.units import outside
from soc_pipeline.sources.geo.codes import name_simus
from soc_pipeline.sources.geo.settings import JoinSettings
from soc_pipeline.sources.geo.simus import AREA_TOLERANCE
from soc_pipeline.sources.geo.soil import STOCK, stock_t_c_ha
from soc_pipeline.sources.geo.tables import CROPLAND_SHARE, DERIVED_STOCK, RASTER_MEANS
from soc_pipeline.sources.weather.grid import assign_cells, cells_of_regions, km_apart

_THIN_SHARE = 0.5  # a mean that rests on less of a SimU is named
_TEXTURE = ("clay_pct", "silt_pct", "sand_pct")
_TEXTURE_SLACK_PCT = 10  # by which the three may miss 100 %, since each is mapped on its own
# A median over the SimUs beyond these is possible, but a wrong unit is likelier. The bounds are ours.
_USUAL_MEDIAN = {
    STOCK: (12, 400, "t/ha, kg/m2 and dt/ha differ tenfold"),
    "clay_pct": (3.5, 75, "% and g/kg differ tenfold"),
    "sand_pct": (3.5, 100, "% and g/kg differ tenfold"),
    "oc_pct": (0.3, 8, "%, g/kg and dg/kg differ tenfold"),
    "awc_mm": (20, 600, "mm and cm differ tenfold"),
    "depth_cm": (15, 400, "it may be m or mm"),
}
# Over this many SimUs, these medians are no soil's: less carbon than desert sand, or peat as dense as loam.
_MANY_SIMUS, _LEAST_T_C_HA_PER_CM, _PEAT_OC_PCT, _MINERAL_G_CM3 = 20, 0.3, 10, 1.1


def harmonise(
    sites: pd.DataFrame,
    means: pd.DataFrame | None,
    weather_cells: pd.DataFrame | None,
    settings: JoinSettings,
    notes: Notes,
) -> pd.DataFrame:
    """The table `simus`, from `simu_sites` and, if the study has them, `raster_means` and `weather_cells`."""
    problems = Problems()
    means = pd.DataFrame(columns=RASTER_MEANS.names) if means is None else means
    _check_region_settings(sites, settings, problems)
    mapped = list(means.quantity.unique())
    cells = _weather_cells(sites, weather_cells, settings, notes, problems)
    simus = _join(sites, means, mapped, cells, settings, notes)
    _count_cropland(simus, notes)
    _check_carbon_unit(simus, settings.soc_depth_cm, problems)
    _complete_carbon(simus, mapped, settings.soc_depth_cm, notes)
    _check_soil(simus, notes, problems)
    problems.refuse()
    _name_gaps(simus, means, settings.exclude_regions, notes)
    return simus


def _join(
    sites: pd.DataFrame,
    means: pd.DataFrame,
    mapped: list[str],
    cells: pd.Series,
    settings: JoinSettings,
    notes: Notes,
) -> pd.DataFrame:
    """Every join starts from the sites and is on a key, so each SimU keeps exactly one row."""
    by_place = [
        at_place(settings.baseline, *place) for place in zip(sites.region, sites.country, strict=True)
    ]
    baseline = pd.Series(by_place, sites.index, "str")
    if "baseline" in sites:
        baseline = sites.baseline.fillna(baseline)
    sites = sites.assign(weather_cell=cells.astype("Int64"), baseline=baseline)
    if both := [name for name in mapped if name in sites]:
        notes.add("assumption", f"The soil maps replace the SimUs' own columns {some(both)}.")
    own = [f"s.{sql.identifier(name)}" for name in sites if name not in mapped]
    pivot = [
        f"max(mean) filter (quantity = {sql.literal(name)}) as {sql.identifier(name)}" for name in mapped
    ]
    with sql.connect(threads=1) as db:
        db.register("sites", sites)
        db.register("means", means.astype({"simu_id": int}))
        query = f"""
            select {", ".join([*own, *(f"m.{sql.identifier(name)}" for name in mapped)])}
            from sites s
            left join (select {", ".join(["simu_id", *pivot])} from means group by simu_id) m using (simu_id)
            order by s.simu_id
        """
        return db.sql(query).to_arrow_table().to_pandas()


def _check_region_settings(sites: pd.DataFrame, settings: JoinSettings, problems: Problems) -> None:
    regions = sorted(sites.region.dropna().unique())
    remedy = f"Use the codes of the boundary file's edition; the SimUs lie in {some(regions) or 'no region'}."
    if unknown := [code for code in settings.exclude_regions if code not in regions]:
        problems.add(InStudy(f"exclude_regions: no SimU lies in {some(unknown)}. {remedy}"))
    known = {*regions, *sites.country.dropna(), ELSEWHERE}
    if isinstance(settings.baseline, dict) and (
        unknown := [key for key in settings.baseline if key not in known]
    ):
        problems.add(InStudy(f"baseline: no SimU lies in a region or country {some(unknown)}. {remedy}"))


def _weather_cells(
    sites: pd.DataFrame, cells: pd.DataFrame | None, settings: JoinSettings, notes: Notes, problems: Problems
) -> pd.Series:
    """The cell that the SimU names or lies in; if that has no weather, the nearest within the limit."""
    stated = sites.get("weather_cell", pd.Series(np.nan, sites.index))
    if cells is None:
        return stated
    if "region" in cells:  # weather that is given by region
        stated = stated.fillna(cells_of_regions(sites.region, cells))
    chosen = stated.where(stated.isin(cells.weather_cell))
    _check_stated_cells(sites.assign(weather_cell=chosen), cells, settings.max_distance_km, notes, problems)
    seeking = sites[chosen.isna() & sites.lon.notna()]
    if len(seeking) and len(placed := cells.dropna(subset=["lon", "lat"])):
        cell, km, inside = assign_cells(
            seeking.lon.to_numpy(), seeking.lat.to_numpy(), placed, settings.weather_grid
        )
        near = inside | (km <= settings.max_distance_km)
        chosen = chosen.fillna(pd.Series(cell[near], seeking.index[near]))
        borrowed = near & (~inside | stated[seeking.index].notna().to_numpy())
        message = (
            "SimUs whose own cell has no weather got the nearest that has, at most "
            f"{km[borrowed].max(initial=0):.0f} km away"
        )
        name_simus(notes, "warning", message, seeking.simu_id[borrowed])
    if chosen.isna().all() and cells.lon.isna().all():
        problems.add(
            InStudy(
                f"weather: nothing says where cell {cells.weather_cell[0]} lies, and no SimU "
                'names a cell that has weather. Set grid = "cgms25" for the 25 km grid, name a grid table as '
                "`cells`, or give the SimUs a column weather_cell."
            )
        )
    elif chosen.isna().all():
        problems.add(
            InStudy(
                f"no SimU has a cell with weather within weather.max_distance_km "
                f"({settings.max_distance_km:g}). Check weather.grid, and the SimUs' coordinates or "
                f"weather_cell."
            )
        )
    if not settings.weather_is_needed:
        message = f"SimUs with no weather within {settings.max_distance_km:g} km are modelled without it"
        name_simus(notes, "warning", message, sites.simu_id[chosen.isna()])
    return chosen


def _check_stated_cells(
    sites: pd.DataFrame, cells: pd.DataFrame, max_distance_km: float, notes: Notes, problems: Problems
) -> None:
    """The 25 km and 50 km grids use the same numbers for places far apart."""
    pairs = sites[["simu_id", "weather_cell", "lon", "lat", "area_ha"]].merge(cells, on="weather_cell")
    km = km_apart(pairs.lon_x, pairs.lat_x, pairs.lon_y, pairs.lat_y)
    reach_km = max_distance_km + pairs.spacing_km.fillna(0) + np.sqrt(pairs.area_ha / 100)
    if (far := np.flatnonzero(km > reach_km)).size:
        message = (
            f"SimUs whose weather_cell lies up to {km[far].max():.0f} km from them; its number may be of "
            "another grid"
        )
        if len(far) > len(pairs) / 2:
            problems.add(
                InStudy(
                    f"simus: {len(far):,} {message}, such as SimU {pairs.simu_id[far[0]]}. "
                    "Check weather.grid, remove the column, or raise weather.max_distance_km."
                )
            )
        name_simus(notes, "warning", message, pairs.simu_id[far])


def _count_cropland(simus: pd.DataFrame, notes: Notes) -> None:
    measured = (simus.pop(CROPLAND_SHARE) * simus.area_ha).round(6) if CROPLAND_SHARE in simus else None
    if "cropland_ha" not in simus and measured is None:
        notes.add("assumption", "No cropland was given, so all of each SimU's area was taken as cropland.")
        simus["cropland_ha"] = simus.area_ha
        return
    cropland = simus.get("cropland_ha", measured)
    cropland = cropland if measured is None else cropland.fillna(measured)
    name_simus(
        notes, "left_out", "SimUs with an empty cropland_ha count in no total", simus.simu_id[cropland.isna()]
    )
    name_simus(notes, "left_out", "SimUs without cropland count in no total", simus.simu_id[cropland == 0])
    simus["cropland_ha"] = cropland.fillna(0).clip(upper=simus.area_ha)


def _check_carbon_unit(simus: pd.DataFrame, depth_cm: float, problems: Problems) -> None:
    """Catch the tenfold slips that leave every single value possible."""
    given = simus.reindex(columns=[STOCK, "oc_pct", "bulk_density_g_cm3"])
    stock, oc_pct, density = given.median().where(given.count() >= _MANY_SIMUS)
    if stock < _LEAST_T_C_HA_PER_CM * depth_cm:
        problems.add(
            InStudy(
                f"the SimUs' median {STOCK} is {stock:.3g} t/ha, too little for {depth_cm:g} "
                'cm of cropland. If it is stored in kg/m2, set unit = "kg/m2"; otherwise check its scale.'
            )
        )
    if oc_pct > _PEAT_OC_PCT and density > _MINERAL_G_CM3:
        problems.add(
            InStudy(
                f"the SimUs' median oc_pct is {oc_pct:.3g} %, as in peat, but their bulk "
                f'density is {density:.3g} g/cm3. If carbon is stored in g/kg, set unit = "g/kg".'
            )
        )


def _complete_carbon(simus: pd.DataFrame, mapped: list[str], depth_cm: float, notes: Notes) -> None:
    """Derive the stock from the concentration, or the concentration from the stock."""
    if "bulk_density_g_cm3" not in simus:
        return
    stones = simus.get("stones_pct", pd.Series(0.0, simus.index))
    per_pct = stock_t_c_ha(np.ones(1), simus.bulk_density_g_cm3, stones, depth_cm)
    if "oc_pct" not in simus:
        if STOCK in simus:
            simus["oc_pct"] = simus[STOCK] / np.where(per_pct > 0, per_pct, np.nan)
        return
    if STOCK in simus:
        return
    if DERIVED_STOCK in simus:  # made pixel by pixel, with the stones if they too are a map
        simus[STOCK] = simus.pop(DERIVED_STOCK) * (1 if "stones_pct" in mapped else 1 - stones / 100)
    else:
        simus[STOCK] = simus.oc_pct * per_pct
    notes.add(
        "assumption",
        f"The starting stock over 0-{depth_cm:g} cm was derived from organic carbon"
        + (", bulk density and stones." if "stones_pct" in simus else " and bulk density, with no stones."),
    )


def _check_soil(simus: pd.DataFrame, notes: Notes, problems: Problems) -> None:
    """What no single file shows: derived values, and units that are possible but unlikely."""
    for column in SOIL:
        if column.name not in simus or simus[column.name].isna().all():
            continue
        values = simus[column.name]
        if outside(values.to_numpy(float), column).any():
            problems.add(
                InStudy(
                    f"the soil of SimU {simus.simu_id[values.idxmax()]} implies "
                    f"{column.name} = {values.max():.4g}, which is impossible. Check the units of carbon, "
                    f"bulk density and stones, and soil.soc_depth_cm."
                )
            )
        low, high, slip = _USUAL_MEDIAN.get(column.name, (-np.inf, np.inf, ""))
        if column.name in _TEXTURE and len(values) > 1 and 0 < values.max() <= 1:
            problems.add(
                InStudy(
                    f"{column.name} is at most {values.max():.3g} % in every SimU. If it is "
                    'stored as a fraction, set unit = "fraction"; otherwise check its unit and scale.'
                )
            )
        elif not low <= (median := values.median()) <= high:
            notes.add(
                "warning",
                f"The SimUs' median {column.name} is {median:.3g}; cropland usually has {low:g} to {high:g}. "
                f"Check its unit: {slip}.",
            )
    if all(name in simus for name in _TEXTURE):
        off = (simus[list(_TEXTURE)].sum(axis=1, skipna=False) - 100).abs() > _TEXTURE_SLACK_PCT
        name_simus(notes, "warning", "Clay, silt and sand do not add up to 100 %", simus.simu_id[off])


def _name_gaps(
    simus: pd.DataFrame, means: pd.DataFrame, exclude_regions: tuple[str, ...], notes: Notes
) -> None:
    ids = simus.simu_id
    message = "SimUs in no region get no results; give [regions], or raise its snap_km"
    name_simus(notes, "left_out", message, ids[simus.region.isna()])
    if (excluded := simus[simus.region.isin(exclude_regions)]).size:
        codes = some(sorted(exclude_regions), 40)
        message = f"The study excludes {codes}, with {excluded.cropland_ha.sum():,.0f} ha of cropland"
        name_simus(notes, "left_out", message, excluded.simu_id)
    gaps = simus.select_dtypes(float).drop(columns=["lon", "lat", "weather_cell"], errors="ignore").isna()
    message = f"SimUs that lack soil data, in {some(gaps.columns[gaps.any()].tolist(), 12)}"
    name_simus(notes, "warning", message, ids[gaps.any(axis=1)])
    if simus.baseline.notna().any():
        message = "SimUs with no baseline; give `baseline` a `default`"
        name_simus(notes, "warning", message, ids[simus.baseline.isna()])
    is_cover = means.quantity == CROPLAND_SHARE
    thin = means[~is_cover & means["mean"].notna() & (means.valid_share < _THIN_SHARE)]
    message = f"SimUs with soil data on under {_THIN_SHARE:.0%} of their ground; see `raster_means`"
    name_simus(notes, "warning", message, thin.simu_id.unique())
    message = "SimUs that reach beyond the land-cover data, where no cropland was counted"
    name_simus(notes, "warning", message, means.simu_id[is_cover & (means.valid_share < 1 - AREA_TOLERANCE)])
