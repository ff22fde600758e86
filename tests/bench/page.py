"""How fast the page opens."""

import statistics
import subprocess

from tests.bench.report import ROUNDS, report, seconds_of
from tests.support.browser import Browser
from tests.support.programs import Server, program


def page(work):
    with Server(work / "store", "--http", "127.0.0.1:0") as server, Browser() as browser:
        fill = [*program("tensorkeep-growth"), server.address, "fill", "10000"]
        subprocess.run(fill, check=True, capture_output=True)
        browser.set_width(1280)
        times = [seconds_of(browser.show, server.url) for _ in range(ROUNDS)]
        assert "10,000" in browser.text("#runs")
    report("Seconds to open the page, with 10,000 checkpoints", statistics.median(times), at_most=1)
    report("  the first time", times[0], at_most=1)
