"""Debian's Chromium, without a window or a network beyond loopback."""

from selenium import webdriver
from selenium.webdriver.common.by import By

from tests.support.programs import wait_until


class Browser(webdriver.Chrome):
    def __init__(self):
        options = webdriver.ChromeOptions()
        options.binary_location = "/usr/bin/chromium"
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        for flag in (
            "headless",
            "no-sandbox",  # It does not start as root without this.
            "no-proxy-server",
            "disable-dev-shm-usage",
            "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ):
            options.add_argument("--" + flag)
        super().__init__(options, webdriver.ChromeService("/usr/bin/chromedriver"))

    def set_width(self, width, height=900):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def show(self, url):
        self.get("about:blank")
        self.get(url)
        wait_until(lambda: self.all("body[data-shown]"), "the page")

    def all(self, selector):
        return self.find_elements(By.CSS_SELECTOR, selector)

    def text(self, selector):
        return self.execute_script(
            "return document.querySelector(arguments[0]).innerText", selector
        )
