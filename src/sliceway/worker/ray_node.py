"""The entry point of a Ray job's hosts. Pod specs name this module, so it cannot move."""

import sys

from sliceway.worker.ray.node import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
