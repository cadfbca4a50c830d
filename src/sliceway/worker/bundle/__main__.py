import sys
from pathlib import Path

from sliceway.worker.bundle.build import pack


def main() -> int:
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        print("usage: python -m sliceway.worker.bundle DEST", file=sys.stderr)
        return 2
    try:
        pack(Path(sys.argv[1]))
    except OSError as error:
        print(f"sliceway: cannot copy the agent to {sys.argv[1]}: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
