"""`python -m sliceway` is the `sliceway` command."""

from sliceway.cli.main import main

if __name__ == "__main__":
    main()
