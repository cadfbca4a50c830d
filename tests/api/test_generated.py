import runpy
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_crds_and_the_reference_match_the_types(tmp_path):
    runpy.run_path(str(ROOT / "scripts/generate"))["generate"](tmp_path)

    written = sorted(path.relative_to(tmp_path) for path in tmp_path.rglob("*.*"))
    stale = [str(path) for path in written if (ROOT / path).read_bytes() != (tmp_path / path).read_bytes()]
    assert len(written) == 3
    assert stale == [], "run scripts/generate"
