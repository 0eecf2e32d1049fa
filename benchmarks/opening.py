"""How long a lake's report takes to open in Chromium."""

import shutil
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from benchmarks.harness import Row

REPEATS = 3
# The page's script marks each figure as it draws it. Both give the seconds since the page was asked for.
_DRAWN = (
    "typeof figures !== 'undefined' && figures.filter({}).every((f) => f.drawn) && performance.now() / 1000"
)
BRIEF_DRAWN = _DRAWN.format("(f) => f.node.closest('#answer')")
ALL_DRAWN = _DRAWN.format("isShown")


def report_opening(lake: Path) -> Row:
    """The quickest of a few visits, each with empty caches. Starting the browser is not counted."""
    work, path = "  its report, opened in Chromium", lake.absolute() / "report" / "index.html"
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        return Row(work, result="Chromium is not installed")
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=chromium, args=flags)
        brief_s, all_s, cpu_s = min(_visit(browser, path) for _ in range(REPEATS))
    return Row(
        work,
        result=f"{path.stat().st_size / 1e6:.1f} MB; the first section is drawn after {brief_s:.2f} s "
        f"({cpu_s:.2f} CPU s of the page's thread), and every unfolded figure after {all_s:.2f} s",
    )


def _visit(browser: Browser, path: Path) -> tuple[float, float, float]:
    with browser.new_page(viewport={"width": 1400, "height": 900}) as page:
        tools = page.context.new_cdp_session(page)
        tools.send("Performance.enable")
        page.goto(path.as_uri(), wait_until="commit")
        brief_s = page.wait_for_function(BRIEF_DRAWN).json_value()
        metrics = {each["name"]: each["value"] for each in tools.send("Performance.getMetrics")["metrics"]}
        return brief_s, page.wait_for_function(ALL_DRAWN).json_value(), metrics["ThreadTime"]
