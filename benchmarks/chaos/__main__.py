"""python -m benchmarks.chaos --seed 1 --faults 200

Prints what it did as JSON, and exits 1 if the checker objected. The seed fixes the order of faults and
their parameters; where each lands also depends on the machine's timing.
"""

import argparse
import asyncio
import dataclasses
import json
import logging
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.chaos.run import run

parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--faults", type=int, default=200)
arguments = parser.parse_args()

logging.getLogger("sliceway.kube").setLevel(logging.ERROR)  # its own watches break too
folder = Path(tempfile.mkdtemp(prefix="sliceway-chaos-"))
report = asyncio.run(run(folder, arguments.seed, arguments.faults))
print(json.dumps(dataclasses.asdict(report), indent=2))
if report.violations:
    sys.exit(f"the logs and the diary of faults are in {folder}")
shutil.rmtree(folder)
