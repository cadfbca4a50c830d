"""The README's commands, run as they are written. `.ci/run` itself runs `make demo` and `make test`."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from sliceway.devcluster.cluster import DevCluster
from sliceway.devcluster.folder import Folder

CHECKOUT = Path(__file__).parent.parent
ACTIVATE = "make install && . .venv/bin/activate\n"


def run(folder, *sections):
    readme = (CHECKOUT / "README.md").read_text()
    texts = [readme.split(f"\n## {section}\n")[1].split("\n## ")[0] for section in sections]
    script = "".join(block for text in texts for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    env = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "KUBECACHEDIR": str(folder),
    }
    command = ["bash", "-euo", "pipefail", "-c", script.replace(ACTIVATE, "")]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_it_leads_to_a_job_that_loses_a_host_and_to_a_ray_submission(tmp_path):
    try:
        output = run(tmp_path, "Run a job of your own", "Submit with Ray")
    finally:
        DevCluster(Folder(tmp_path / ".sliceway")).down()
    for words in ("rank 0, attempt 2", "host v5e-16-1-0 failed", "16.0 chips", "The cluster is down"):
        assert words in output


@pytest.mark.slow
def test_it_leads_to_a_simulation_report(tmp_path):
    output = run(tmp_path, "Simulate")
    assert "baseline-tuned" in output
    assert "tpu-v5e-50k" in (tmp_path / "report.html").read_text()


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose.lower(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings}


def test_every_link_between_pages_leads_somewhere():
    for page in [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md"), CHECKOUT / "scheduler/README.md"]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {path}#{anchor}"
