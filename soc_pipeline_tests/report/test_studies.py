"""Reports of partial, failing and oddly named studies."""

import json
import re

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from soc_pipeline.app.building import build
from soc_pipeline.app.demo.generate import write_demo
from soc_pipeline.app.study import load_study
from soc_pipeline_tests.evidence.conftest import hillside  # noqa: F401 (a fixture)
from soc_pipeline_tests.report.conftest import figure, trace, value

ODD = '</script><img src=x onerror=alert(1)> <b>$\\nope{$</b> &amp; {{ 7*7 }} %{x} "é'
SMALL = '[[policies]]\nname = {}\nobjective = "soc"\nbudget_eur_yr = 100_000\n'


@pytest.fixture
def study(tmp_path):
    return write_demo(tmp_path / "study", regions=2, simus_per_region=6)


def section(text, first, after):
    return text[text.index(first) : text.index(after) if after else None]


def run(study, text):
    """The parts that failed, and the report without its scripts."""
    study.write_text(text, encoding="utf-8")
    failures = build(load_study(study), study.parent / "lake", workers=1)
    assert not [str(failure) for failure in failures if failure.step.stage == "report"]
    html = (study.parent / "lake/report/index.html").read_text(encoding="utf-8")
    return [failure.part for failure in failures], re.sub(
        r"<script.*?</script>", "", html[html.index("<body>") : html.index("</main>")], flags=re.S
    )


def sections(html):
    return [name for name in re.findall(r'<section id="(\w+)"', html) if name != "notes"]


def test_sections_appear_only_with_their_data(study):
    text = study.read_text()
    _, html = run(study, 'name = "empty"')
    assert sections(html) == ["inputs"] and "no results yet" in html

    _, html = run(study, section(text, "name", "[weather]") + section(text, "[soil.", "[projection]"))
    assert sections(html) == ["inputs"] and "Starting stock" in html

    trial = section(text, "[[trials]]", "[trials.sizing]") + 'learner = "ols"'
    _, html = run(study, f'name = "trial"\n{trial}')
    assert sections(html) == ["answer", "trials", "inputs"] and "EPIC" not in section(html, "<main", "inputs")


def as_two_zones_without_boundaries(study):
    """The study's text up to its policies, with its SimUs given as points."""
    simus = gpd.read_file(study.with_name("simus.gpkg"))
    middles = simus.representative_point().to_crs(4326)
    simus = simus.assign(
        lon=middles.x, lat=middles.y, area_ha=simus.area / 1e4, region=["Z1"] * 6 + ["Z2"] * 6
    )
    simus.drop(columns="geometry").to_csv(study.with_name("simus.csv"), index=False)
    text = section(study.read_text(), "name", "[[policies]]").replace("simus.gpkg", "simus.csv")
    return text.replace(section(text, "[regions]", "[simus]"), "")


def check_brief_follows_the_policy_to_2050(html, lake):
    (summary,) = pd.read_parquet(lake / "tables/policy_summary").itertuples()
    brief = section(html, 'id="answer"', 'id="policies"')
    shown = re.findall(r"(\S+) t CO₂e by (\d+)", brief)
    assert [year for _, year in shown] == ["2030", "2040", "2050"]
    expected = [summary.net_2030_t_co2e, summary.net_2040_t_co2e, summary.net_t_co2e]
    assert_allclose([value(tonnes) for tonnes, _ in shown], expected, rtol=5e-3)

    yearly_eur = summary.outlay_eur_yr * np.minimum(np.arange(1, 24) / 4, 1)
    outlays = re.search(r"totals (.*) EUR in 23 years, or (.*) discounted at 3\s% a year", brief).groups()
    assert_allclose(list(map(value, outlays)), [sum(yearly_eur), yearly_eur @ 1.03 ** -np.arange(23)], 5e-3)
    assert "4-year phase-in" in brief and "EUR a year at full uptake" in brief


def test_a_failure_is_on_top_and_takes_the_old_answer_away(study):
    """Its builds also show that zones without boundaries have maps, and that the demo's advice works."""
    advice = "\n".join(re.findall(r"`(\w+ = \d+)`", study.read_text()))
    advice += "\nuptake_years = 4\ndiscount_pct = 3"
    impossible = '\n[[policies]]\nname = "too much"\nobjective = "cost"\ntarget_t_c = 1e12\n'
    text = as_two_zones_without_boundaries(study) + SMALL.format('"small"') + advice + impossible
    failed, html = run(study, text)
    assert failed == ["too much"]
    assert "too much" in section(html, "incomplete", "</header>") and html.count("<article>") == 1
    assert "Where practice changes" in section(html, 'id="answer"', 'id="policies"')
    check_brief_follows_the_policy_to_2050(html, study.parent / "lake")

    rows = pd.read_parquet(path := study.with_name("hypercube.parquet"))
    simus = pd.read_parquet(study.parent / "lake/tables/simus")
    spoilt, sound = simus.region.unique()
    lost = rows.simu.isin(simus.simu_id[simus.region == spoilt])
    rows.assign(soc_0_30_t_ha=rows.soc_0_30_t_ha.mask(lost)).to_parquet(path)
    failed, html = run(study, text)
    assert spoilt in failed and f"{spoilt}: " in section(html, "incomplete", "</header>")
    assert sections(html) == ["answer", "evidence", "models", "region", "inputs"] and "<article>" not in html
    assert f'<option value="{sound}"' in html and f'<option value="{spoilt}"' not in html
    assert not (study.parent / "lake/report/figures/chosen-practice.png").exists()


@pytest.mark.usefixtures("hillside")  # writes the manual's study
def test_experiments_are_plotted_as_measured_and_predicted(tmp_path, read):
    failed, html = run(tmp_path / "study.toml", (tmp_path / "study.toml").read_text())
    assert not failed and "no results yet" not in html and "EPIC" not in html
    effects = pd.read_parquet(tmp_path / "lake/tables/experiment_effects").sort_values("year")
    page = read(tmp_path / "lake")

    over_time = figure(page, "Measured and predicted effect")
    measured, predicted = trace(over_time, "Measured"), trace(over_time, "Predicted")
    assert predicted["y"][0] == 0 and predicted["x"][1:] == measured["x"][1:] == effects.year.tolist()
    assert_allclose(predicted["y"][1:], effects.predicted_t_c_ha, rtol=1e-4)
    assert_allclose(measured["y"][1:], effects.measured_t_c_ha, rtol=1e-4)
    assert_allclose(measured["error_y"]["array"][1:], 1.645 * effects.measured_se_t_c_ha, rtol=1e-3)

    judged = effects[effects.years_since_start.between(10, 30)]
    dot = trace(figure(page, "All experiments"), "Added carbon")
    assert_allclose(dot["x"] + dot["y"], judged[["predicted_t_c_ha", "measured_t_c_ha"]].mean(), rtol=1e-4)


def test_users_text_stays_text(study, read):
    regions = gpd.read_file(path := study.with_name("nuts2.geojson"))
    regions.assign(NAME_LATN=ODD).to_file(path)
    rows = pd.read_parquet(path := study.with_name("hypercube.parquet"))
    rows.assign(scenario=rows.scenario.astype(str).replace("NBAU_R90", ODD)).to_parquet(path)
    quoted = json.dumps(ODD)
    text = section(study.read_text(), "name", "[[policies]]").replace('"demo"', quoted)
    failed, _ = run(study, f"{text}{SMALL.format(quoted)}allowed_scenarios = [{quoted}]")
    page = read(study.parent / "lake")
    assert not failed and page.locator("img, h1 *, td b, td script").count() == 0
    assert page.text_content("h1") == page.text_content("article h3") == ODD
    assert ODD in page.locator("#pick-region option").first.text_content()
    assert ODD in page.locator("#region .legendtext").all_text_contents()
    assert any(ODD[:40] in text for text in page.locator("#policy .plot text").all_text_contents())
    dot = page.locator("#policy circle[data-region]").first
    dot.dispatch_event("pointermove", {"bubbles": True})
    assert not page.locator("#tooltip *").count()
