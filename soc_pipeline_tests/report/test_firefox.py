"""The demo's report in Firefox, driven through its own WebDriver BiDi port."""

import json
import re
import shutil
import subprocess
import threading
from itertools import count

import pytest
from websockets.sync.client import connect

CHECK = """(async () => {
    while (waiting.length) await new Promise((resume) => setTimeout(resume, 50));
    const shape = [...document.querySelectorAll("#answer path[data-region]")].at(-1);
    shape.dispatchEvent(new MouseEvent("click", { bubbles: true }));
    const before = document.querySelector("[data-rows-of=budget-0] tbody").textContent;
    pick("budget-0", "0");
    const after = document.querySelector("[data-rows-of=budget-0] tbody").textContent;
    const saved = await asPng(await titledImage(figures[0], "A title"));
    return JSON.stringify({
        empty: figures.filter(isShown).filter(({ target }) => !target.querySelector("svg")).length,
        picked: picked("region") === shape.dataset.region && location.search.includes(shape.dataset.region),
        slid: before !== after,
        saved: saved.size > 10000,
    });
})()"""


def test_figures_pickers_and_saving_work(demo_lake, tmp_path):
    firefox = shutil.which("firefox-esr") or shutil.which("firefox")
    if not firefox:
        pytest.skip("Firefox is not on PATH")
    command = [firefox, "--headless", "--offline", "--profile", tmp_path, "--remote-debugging-port", "0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as browser:
        deadline = threading.Timer(180, browser.kill)  # a browser that never answers fails the test
        deadline.start()
        try:
            address = next(found[0] for line in browser.stderr if (found := re.search(r"ws://\S+", line)))
            with connect(f"{address}/session", proxy=None, open_timeout=60) as socket:
                ids, events = count(), []

                def ask(method, **params):
                    socket.send(json.dumps({"id": next(ids), "method": method, "params": params}))
                    while (reply := json.loads(socket.recv(timeout=120)))["type"] == "event":
                        events.append(reply["params"])
                    return reply["result"]

                ask("session.new", capabilities={})
                ask("session.subscribe", events=["log.entryAdded"])
                tab = ask("browsingContext.create", type="tab")["context"]
                page = (demo_lake.root / "report/index.html").as_uri()
                ask("browsingContext.navigate", context=tab, url=page, wait="complete")
                answer = ask("script.evaluate", expression=CHECK, target={"context": tab}, awaitPromise=True)
        finally:
            deadline.cancel()
            browser.kill()  # asked to end, it sometimes waits for ever
    assert not [event for event in events if event["level"] == "error"]
    assert json.loads(answer["result"]["value"]) == {"empty": 0, "picked": True, "slid": True, "saved": True}
