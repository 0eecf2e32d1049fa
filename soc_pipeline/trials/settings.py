"""Field trials in the study file."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, StrictInt, model_validator

from soc_pipeline.account.settings import Amount
from soc_pipeline.contracts.responses import Material
from soc_pipeline.core.settings import Paths, Section
from soc_pipeline.policy.settings import Rules
from soc_pipeline.sources.readers.settings import Mapped, TableFormat, TableSource

TextOrNumber = str | int | float
ByArm = float | str | dict[str, float | str]
# What a sample's label can hold.
LABELS = ("arm", "plot", "block", "site", "core", "year", "top_cm", "bottom_cm")
STOCK_UNITS = ("t/ha", "kg/m2")
UNCONSTRAINED = "unconstrained"
TOP_SHARES = (0.1, 0.25, 0.5, 1.0)
BLANKET = "blanket: "
# The sizes of the trials that sizing simulates: the least and most plots, and the numbers that it tries.
SIZING_RANGE, SIZING_PLOTS, SIZING_CORES = (10, 2000), (12, 20, 40, 100, 200), (1, 5, 10)


class DepthLayer(Section):
    top_cm: Amount
    """Top of the layer, cm."""
    bottom_cm: Amount
    """Bottom of the layer, cm."""
    columns: dict[str, str | Mapped]
    """The layer's own columns, such as `outcome`, `baseline` and `bulk_density_g_cm3`."""

    @property
    def mapped(self) -> dict[str, Mapped]:
        """`columns`, each in full."""
        return {name: TableFormat(columns=self.columns).stated(name) for name in self.columns}


class Population(TableFormat):
    path: Paths | None = None
    """A table of fields with `area_ha`, `baseline` and the trial's covariates; optionally `field` (a name),
    `region`, `country` and `wetness`."""
    simus: bool = False
    """Use the study's SimUs and their cropland instead. For a trial to `soil.soc_depth_cm`, the baseline is
    their `soc0_t_c_ha` or `oc_pct`; for another depth, name it in `columns`."""
    extrapolate: bool = False
    """Let policies treat fields beyond the trial's range of a numeric covariate. Otherwise they keep
    the control. A trial at one site with no covariate has no range, and needs this to have a population."""
    between_sites_sd_pct: Amount = 40
    """SD of a treatment's effect between sites, as a percentage of it. It widens the policies' intervals
    unless the trial's blocks are its sites. A judgement: a yearly tonne of straw stored 1.25 t C/ha at Askov
    and 2.3 at Ultuna, which is an SD of 42 %."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.simus == (self.path is not None):
            raise ValueError("give either a path or simus = true")
        return self


class TrialPolicy(Rules):
    name: str = Field(min_length=1)
    """Any text, different for each policy of the trial. The arms are its scenarios."""
    objective: Literal["soc", "net_co2e"] | None = None
    """What to maximise. Without it, net CO2e if the trial has stocks, and otherwise soil carbon."""
    top_share: float | None = Field(None, gt=0, le=1)
    """Treat at most this share of the area: 0.1 is the paper's 10 % policy."""


class Sizing(Section):
    effect: float
    """The average effect to plan for. It and the SDs are in the unit of the results, % or t C/ha."""
    moderation: float = 0
    """Change in the effect per unit of baseline."""
    plot_sd: Amount
    """SD of the true change between like plots."""
    core_sd: float = Field(gt=0)
    """SD between the cores of a plot."""
    baseline_sd: float = Field(gt=0)
    """SD of the baseline between plots."""
    plots: tuple[Annotated[int, Field(ge=SIZING_RANGE[0], le=SIZING_RANGE[1])], ...] = Field(
        SIZING_PLOTS, min_length=1, max_length=20
    )
    """Total numbers of plots to try. The policy paper has 12 in its trial, and simulates the others."""
    cores: tuple[Annotated[int, Field(ge=1)], ...] = Field(SIZING_CORES, min_length=1, max_length=10)
    """Numbers of cores per plot to try. The policy paper's trial has 5."""


class Trial(TableSource):
    """Our columns are `arm`, `outcome` (the carbon measured), and `plot`, `block` or both. Optional are
    `baseline`, `site`, `core`, `year`, `top_cm`, `bottom_cm`, `depth` (a range, or a layer's middle) and
    `area_ha`; and `bulk_density_g_cm3`, `coarse_fragments_pct` and `nitrogen_pct`, also after `baseline_`."""

    name: str = Field(min_length=1)
    """Any text, different for each trial."""
    control: TextOrNumber
    """The arm that effects are measured against."""
    unit: Literal["%", "g/kg", "t/ha", "kg/m2"]
    """Unit of the carbon in `outcome` and `baseline`. Results are in t C/ha for stocks and for
    concentrations with a bulk density, and otherwise in %."""
    depth_cm: float = Field(gt=0, le=1000)
    """Depth that the results refer to, cm."""
    duration_years: float = Field(gt=0, le=300)
    """Years from the start of treatment to the outcome. No result reaches beyond them."""
    randomised: bool
    """Whether arms were assigned to plots at random. If not, nothing is recommended."""
    dose: bool = False
    """The arms are amounts of one treatment."""
    covariates: tuple[str, ...] = ()
    """Numeric columns that may moderate the effect, measured before treatment. The baseline always may."""
    categories: tuple[str, ...] = ()
    """Categorical columns that may moderate the effect."""

    years: tuple[StrictInt, StrictInt] | tuple[StrictInt] | tuple[str, str] | tuple[str] | None = None
    """For a table with a row per `year`: the years of the baseline and of the outcome, or of the outcome
    alone. The column may hold dates; or names of samplings, which are then given here in quotes."""
    layers: tuple[DepthLayer, ...] = ()
    """For a table with columns for each depth."""
    label_pattern: str | None = None
    """A regular expression for the column `label`. Its named groups give `arm`, `plot`, `block`, `site`,
    `core`, `year`, `top_cm` or `bottom_cm`."""
    keep: dict[str, tuple[TextOrNumber, ...]] = {}  # noqa: RUF012 (pydantic copies defaults)
    """Use only the rows that have one of these values in each of these columns."""
    drop: dict[str, tuple[TextOrNumber, ...]] = {}  # noqa: RUF012
    """Leave out the rows that have any of these values."""
    average_over: tuple[str, ...] = ()
    """Headers of columns in which the rows of one plot may differ and still be replicates. Needed only for
    a column that looks like a depth, a date or a campaign."""
    stocks: Literal["equivalent_mass", "fixed_depth"] = "equivalent_mass"
    """How concentrations and bulk densities become stocks. At a fixed depth, compaction looks like a gain."""
    reference_mass_t_ha: float | None = Field(None, gt=0)
    """Mass of fine earth at which cores are compared, t/ha. Without it, each block's mean mass down to
    `depth_cm`, or that of its lightest core if less."""

    imported_c_t_c_ha: ByArm | None = None
    """Carbon brought in as amendment over the whole trial, t C/ha. Required for stocks, even if 0. This and
    the next five are a number, a column of the population, or a table of either by arm."""
    cost_eur_ha_yr: ByArm | None = None
    """Cost of treatment, EUR/ha/yr, besides that of N, grain and straw."""
    emissions_t_co2e_ha_yr: ByArm | None = None
    """Emissions of treatment, such as from haulage, t CO2e/ha/yr, besides those of N, grain, straw and
    the amendment's N."""
    n_kg_ha_yr: ByArm | None = None
    """Fertiliser N, kg/ha/yr. Like grain and straw, it is a whole amount, given for the control too, and is
    priced and counted by `[prices]` and `[accounting]`."""
    grain_t_dm_ha_yr: ByArm | None = None
    """Grain yield, t of dry matter/ha/yr."""
    straw_t_dm_ha_yr: ByArm | None = None
    """Straw taken off the field, t of dry matter/ha/yr."""
    material: Material | dict[str, Material] | None = None
    """What the imported carbon is: `straw`, `manure` or `compost`, or a table of them by arm. It decides
    what would otherwise have become of it. Without it, the one that the arm, its column or the trial is
    named after, and else manure."""
    wetness: float | None = Field(None, gt=0)
    """Yearly precipitation over potential evapotranspiration. Above 1, N2O has IPCC's factors for wet
    climates. Fields take their own column of this name first, and SimUs their weather."""

    learner: Literal["stack", "ols", "forest"] = "stack"
    """How effects are learned. `ols` is the policy paper's."""
    spline_knots: int = Field(0, ge=0, le=10)
    """With `ols`, the knots of a cubic spline in each numeric covariate; 0 for straight lines."""
    permutations: int = Field(199, ge=19, le=9999)
    """Reassignments in the permutation test. Each repeats the held-out analysis; 199 resolve p to 0.005."""
    population: Population | None = None
    """The fields that policies choose among. Without it, the trial's own plots."""
    policies: tuple[TrialPolicy, ...] = ()
    """Policies besides the blanket ones and the unconstrained one."""
    sizing: Sizing | None = None
    """Also find the power and regret of future trials."""

    @property
    def top_shares(self) -> tuple[float, ...]:
        """The caps on treated area for which a held-out value is found."""
        shares = {*TOP_SHARES, *(policy.top_share for policy in self.policies if policy.top_share)}
        return tuple(sorted(shares))

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        names = [policy.name for policy in self.policies]
        for name in names:
            if names.count(name) > 1 or name == UNCONSTRAINED or name.startswith(BLANKET):
                raise ValueError(f"the policy name '{name}' is taken; choose another")
        if both := set(self.covariates) & set(self.categories):
            raise ValueError(f"'{min(both)}' is in both covariates and categories; keep one")
        match self.years:
            case (int(first), int(last)) if last - first < max(1, self.duration_years - 1):
                raise ValueError("years must run from the baseline to the outcome, and span duration_years")
            case (first_name, last_name) if first_name == last_name:
                raise ValueError("years names one sampling twice")
        if self.label_pattern is not None:
            try:
                groups = re.compile(self.label_pattern).groupindex
            except re.error as error:
                raise ValueError(f"label_pattern is not a regular expression: {error}") from None
            if not groups or set(groups) - set(LABELS):
                raise ValueError(
                    f"label_pattern needs groups like (?P<arm>...), named from {', '.join(LABELS)}"
                )
        return self
