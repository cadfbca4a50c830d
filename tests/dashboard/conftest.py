"""`sliceway dashboard` as a user runs it."""

import subprocess
import sys
from dataclasses import dataclass

import pytest

from tests.support.browser import LAPTOP, chromium, tab


@dataclass
class Dashboard:
    process: subprocess.Popen
    address: str

    @property
    def origin(self):
        return self.address.partition("/#")[0]

    @property
    def token(self):
        return self.address.partition("#token=")[2]

    def stop(self):
        self.process.terminate()
        self.process.communicate(timeout=60)
        return self.process.returncode


@pytest.fixture(scope="module")
def start_dashboard(module_cluster):
    started = []

    def start(*flags):
        command = [sys.executable, "-m", "sliceway", "dashboard", *map(str, flags)]
        process = subprocess.Popen(command, env=module_cluster.env, stdout=subprocess.PIPE, text=True)
        started.append(dashboard := Dashboard(process, process.stdout.readline().strip()))
        assert dashboard.address.startswith("http://127.0.0.1:")
        return dashboard

    yield start
    for dashboard in started:
        if dashboard.process.returncode is None:
            dashboard.stop()


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    with tab(browser, "http://127.0.0.1:", viewport=LAPTOP) as opened:
        yield opened
