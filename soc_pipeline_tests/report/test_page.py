"""The reports of the demo and the sample in a browser, against the lake's tables."""

import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from matplotlib.image import imread
from numpy.testing import assert_allclose

from soc_pipeline_tests.report.conftest import column, drawn, figure, listing, numbers, trace, unfold, value

ROUNDING = 5e-3  # three significant digits


def check_comparison(page, lake):
    table = listing(page, "side by side", "#answer")
    names = [lines[0] for lines in column(table, "Policy")]
    policies = lake.sql("from policy_summary").set_index("policy").loc[names]
    assert names == [policy["name"] for policy in lake.manifest["settings"]["policies"]]
    assert_allclose(numbers(table, "Net benefit"), policies.net_t_co2e, rtol=ROUNDING)
    assert_allclose(numbers(table, "Soil removals"), policies.soil_removal_t_co2e, rtol=ROUNDING)
    assert_allclose(numbers(table, "Outlay"), policies.outlay_eur_yr, rtol=ROUNDING)
    ends = [list(map(value, lines[1].split(" to "))) for lines in column(table, "Net benefit")]
    assert_allclose(ends, policies[["net_q05_t_co2e", "net_q95_t_co2e"]], rtol=ROUNDING)
    harvests = [value(lines[1].removeprefix("harvests ")) for lines in column(table, "Cropland changed")]
    assert_allclose(harvests, policies.grain_change_pct, atol=0.05)
    first = policies.iloc[0]
    outlay, noun, *cost = re.search(
        r"totals (.*) EUR in .* net (cost|saving) is (.*) EUR a year .*val (.*) to (.*)\)",
        page.inner_text("#answer"),
    ).groups()
    assert_allclose(value(outlay), first.outlay_eur_yr * first.horizon_years, rtol=ROUNDING)
    assert value(cost[0]) > 0 and value(cost[1]) < value(cost[2])  # the demo costs, and the sample saves
    signed = sorted(value(each) * (-1 if noun == "saving" else 1) for each in cost)
    assert_allclose(signed, first[["cost_q05_eur_yr", "cost_eur_yr", "cost_q95_eur_yr"]].tolist(), ROUNDING)
    commonest = lake.sql("""
        select policy, arg_max(scenario, area) as scenario
        from (select policy, scenario, sum(area_ha) as area from assignments where treated group by all)
        group by all
    """).set_index("policy")
    for name, words in column(table, "Policy"):
        assert f"{commonest.scenario[name][-2:]}\xa0% of residue left" in words
    dots = trace(figure(page, "Net benefit to the climate"), "Net benefit")
    assert_allclose(dots["x"], policies.net_t_co2e, rtol=1e-4)
    assert_allclose(dots["error_x"]["array"], policies.net_q95_t_co2e - policies.net_t_co2e, rtol=1e-4)


def click_region(page, lake):
    region = lake.sql("select max(region) as code from fit_quality").code[0]
    shape = figure(page, "Where practice changes", "#answer").locator(f'path[data-region="{region}"]').first
    shape.dispatch_event("click")
    assert page.input_value("#pick-region") == region


def check_region(page, lake):
    region = page.input_value("#pick-region")
    scores = lake.sql("from validation where region = ? and model = 'pools'", [region])
    record = listing(page, "Error on held-out data", "#region")
    assert_allclose(sorted(numbers(record, "Typical error")), sorted(scores.rmse), rtol=ROUNDING)

    curve = lake.sql("from response_curves where region = ? and scenario = 'N250_R90'", [region])
    over_time = figure(page, "over time", "#region")
    assert region in over_time.locator("h4").inner_text()
    line = trace(over_time, "N250_R90")
    assert (line["x"][0], line["x"][-1]) == (curve.year.min(), curve.year.max())
    assert_allclose(line["y"], curve.set_index("year").effect_t_c_ha[line["x"]], rtol=1e-4)

    years = lake.sql("from baseline_years where level = 'region' and place = ? order by year", [region])
    assert_allclose(
        trace(figure(page, "stock, and how", "#region"), "Mean")["y"], years.soc_t_c_ha, rtol=1e-4
    )
    periods = lake.sql("from baseline_periods where level = 'region' and place = ?", [region])
    shown = [
        change
        for title in ("by period", "by decade")
        for change in numbers(listing(page, title, "#region"), "Change")
    ]
    assert_allclose(sorted(shown), sorted(periods.change_t_c_ha_yr), atol=5.1e-4)

    page.select_option("#pick-term", "n_applied_kg_ha")
    slopes = lake.sql(
        "select estimate from coefficients where region = ? and model = 'additive' and response = 'soc' "
        "and term = 'n_applied_kg_ha' and statistic != 'mean' order by statistic",
        [region],
    )
    assert_allclose(
        trace(figure(page, "quantiles: stock"), "Quantile model")["y"], slopes.estimate, rtol=1e-4
    )


def check_sorting(page, lake):
    policy = page.input_value("#pick-policy")
    rows = lake.sql("select * from policy_regions where policy = ? order by soc_gain_t_c desc", [policy])
    table = listing(page, "By region", "#policy")
    for expected in (rows, rows[::-1]):
        table.locator("th", has_text="Soil carbon gained").click()
        assert_allclose(numbers(table, "Soil carbon gained"), expected.soc_gain_t_c, rtol=ROUNDING)


def check_card(page):
    card = page.locator("article", has_text="best-for-climate").inner_text()
    assert "harvests down by at most 1 % in each country" in card.replace("\xa0", " ")


def check_trial(page, lake):
    held_out = lake.sql("select * from trial_values order by top_share")
    gains = trace(figure(page, "Held-out value"), "Over the best blanket policy")
    assert_allclose(gains["y"], held_out.over_blanket, rtol=1e-4)
    assert_allclose(gains["error_y"]["array"], held_out.over_blanket_high - held_out.over_blanket, rtol=1e-4)


def check_slider_moves_map_tonnes_and_cost(page, lake):
    page.select_option("#pick-policy", "most-carbon")
    drawn(page)
    plans = lake.sql("from policy_budgets where policy = 'most-carbon'").groupby("budget_eur_yr")
    slider, seen = page.locator("#policy input[type=range]:visible"), set()
    for position, (_, plan) in enumerate(plans):
        slider.fill(str(position))
        best = listing(page, "The best plan", "#policy")
        assert_allclose(numbers(best, "Soil carbon gained"), [plan.soc_gain_t_c.sum()], rtol=ROUNDING)
        assert_allclose(numbers(best, "Outlay"), [plan.outlay_eur_yr.sum()], rtol=ROUNDING)
        shapes = figure(page, "Where practice changes", "#policy").locator("path[data-region]")
        seen.add(tuple(shapes.evaluate_all("(all) => all.map((shape) => shape.getAttribute('fill'))")))
    assert len(seen) > 2
    page.wait_for_url(re.compile(f"budget-1={position}"))


def check_reload_keeps_choices(page):
    pickers = page.locator("[data-picker]")
    before = pickers.evaluate_all("(all) => all.map((each) => each.value)")
    page.goto(page.url)  # unlike on a reload, the browser itself then restores no field
    assert pickers.evaluate_all("(all) => all.map((each) => each.value)") == before


def check_tooltip_names_series_and_unit(page):
    page.select_option("#pick-policy", "best-for-climate")
    drawn(page)
    trade_off = figure(page, "The trade-off", "#policy")
    trade_off.locator(".scatterlayer .trace").last.locator(".point").hover(force=True)
    shown = trade_off.locator(".hovertext").text_content()
    assert "This policy" in shown and "Other plans" not in shown and "t CO₂e" in shown


def check_signs_have_one_spelling(page):
    assert not re.findall(r"CO2e?\b|N2O\b|(?<=[\s(])-\d", page.inner_text("main"))


def check_figures_are_saved_under_their_whole_title(page):
    title = " ".join(["A title that is far too long for one line"] * 5)
    for name in ("Net benefit to the climate", "Where practice changes"):
        saving = figure(page, name, "#answer").element_handle()
        saving.evaluate("(node, title) => (node.querySelector('h4').textContent = title)", title)
        saved = {}
        for form in ("svg", "png"):
            with page.expect_download() as download:
                saving.query_selector(f"button[value={form}]").click()
            saved[form] = download.value.path()
        lines = [node.text for node in ElementTree.parse(saved["svg"]).getroot().findall("{*}text")]
        assert len(lines) > 1 and " ".join(lines) == f"{title} (synthetic data)"
        picture = imread(saved["png"], "png")
        assert picture.shape[1] > 2000 and picture[len(picture) // 3 :, :, :3].std() > 0.02


def check_brief_prints_on_one_page_and_headings_repeat(page, tmp_path):
    regions = listing(page, "By region", "#policy")
    regions.evaluate("""(table) => {
        const body = table.querySelector("tbody");
        body.innerHTML = body.innerHTML.repeat(40);
        table.open = true;
    }""")
    page.pdf(path=tmp_path / "report.pdf", format="A4")
    pages = subprocess.check_output(["pdftotext", "-raw", tmp_path / "report.pdf", "-"], text=True).split(
        "\f"
    )
    assert "side by side" in pages[0] and "Field trial" in pages[0] and pages[1].startswith("Policies")
    boxes = subprocess.check_output(["pdftotext", "-bbox", tmp_path / "report.pdf", "-"], text=True)
    assert float(re.search(r'xMin="([\d.]+)"', boxes)[1]) < 50  # points: the page was not shrunk
    assert sum("Commonest" in text for text in pages) >= 3


def test_demo_report(read, demo_lake, tmp_path):
    """One visit, since drawing the page costs more than all the checks."""
    page = read(demo_lake.root)
    assert "Synthetic data" in page.inner_text("header")
    check_comparison(page, demo_lake)
    check_card(page)
    if shutil.which("pdftotext"):
        check_brief_prints_on_one_page_and_headings_repeat(page, tmp_path)
    click_region(page, demo_lake)
    check_slider_moves_map_tonnes_and_cost(page, demo_lake)
    check_reload_keeps_choices(page)
    unfold(page, "main")
    check_tooltip_names_series_and_unit(page)
    check_region(page, demo_lake)
    check_sorting(page, demo_lake)
    check_trial(page, demo_lake)
    check_signs_have_one_spelling(page)
    check_figures_are_saved_under_their_whole_title(page)


def test_sample_report_on_a_phone(read, page, sample_lake):
    page.set_viewport_size({"width": 360, "height": 740})
    read(sample_lake.root)
    assert page.locator("figure:visible").count() >= 10
    assert "Synthetic data" not in page.inner_text("body")
    check_comparison(page, sample_lake)
    assert "additive model" not in page.inner_text("#answer")  # rows that it lacks are no land left out
    click_region(page, sample_lake)
    unfold(page, "main")
    check_region(page, sample_lake)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    for region in sample_lake.sql("select * from regions").itertuples():
        assert f"{region.region} {region.name}" in page.inner_text("body")

    table = listing(page, "side by side")
    first_cell, left = table.locator("td").first, table.locator("td").first.bounding_box()["x"]
    assert table.locator(".frame.more").count() == 1
    table.locator(".scroll").evaluate("(frame) => (frame.scrollLeft = frame.scrollWidth)")
    table.locator(".frame:not(.more)").wait_for()
    assert first_cell.bounding_box()["x"] == pytest.approx(left, abs=1)

    simulated = sample_lake.sql("""
        select fsum(cropland_ha * change) / fsum(cropland_ha) as mean from (
            select cropland_ha,
                soc_t_c_ha - lag(soc_t_c_ha) over (partition by simu_id order by year) as change
            from hypercube join simus using (simu_id) where scenario = baseline
        ) where change is not null
    """)["mean"][0]
    warning = page.inner_text("#baseline .fold .warning")  # the paper's regression gains where the runs lose
    assert value(re.search(r"the runs give (\S+)\. ", warning)[1]) == pytest.approx(simulated, abs=5e-4)

    shapes = figure(page, "Soil carbon stock").locator("path[data-region]")
    tooltips = shapes.evaluate_all("(all) => all.map((shape) => shape.tooltip)")
    for row in sample_lake.sql("from baseline_years where level = 'region' and year = 2020").itertuples():
        assert any(row.place in text and f"2020\n{row.soc_t_c_ha:.1f} t C/ha" in text for text in tooltips)


@pytest.mark.parametrize("name", ["chosen-practice", "abatement-cost-curve", "effect-curve-of-a-trial"])
def test_key_figures_are_saved_for_the_ui(demo_lake, name):
    assert imread(demo_lake.root / "report" / "figures" / f"{name}.png")[..., :3].std() > 0.02
