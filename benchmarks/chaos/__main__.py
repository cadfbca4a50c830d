"""python -m benchmarks.chaos --seed 1 2 3 4 --faults 500

Each seed gets a cluster of its own, and they run side by side. Prints what each did as JSON, and exits 1
if the checker objected. The seed fixes the order of faults and their parameters; where each lands also
depends on the machine's timing.
"""

import argparse
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

from benchmarks.chaos.faults import FAULTS
from benchmarks.chaos.run import DECK, run_and_print

parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("--seed", type=int, nargs="+", default=[1])
parser.add_argument("--faults", type=int, default=200, help="for each seed")
parser.add_argument("--only", nargs="+", choices=FAULTS, metavar="FAULT", help="names as in the report")
parser.add_argument("--python", default=sys.executable, help="run the controller from another installation")
arguments = parser.parse_args()

os.environ["GRPC_VERBOSITY"] = "ERROR"  # or the agents log every change of leader
deck = [name for name in DECK if name in (arguments.only or FAULTS)]
run_seed = partial(run_and_print, faults=arguments.faults, deck=deck, python=arguments.python)
with ProcessPoolExecutor(len(arguments.seed), get_context("spawn")) as pool:
    passed = list(pool.map(run_seed, arguments.seed))
sys.exit(0 if all(passed) else 1)
