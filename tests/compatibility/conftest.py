# These files run only when they are named, as the targets in targets.mk do.
collect_ignore_glob = ["test_*.py"]
