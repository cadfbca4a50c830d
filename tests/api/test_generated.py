import runpy
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_crds_the_reference_and_the_chart_match_their_sources(tmp_path):
    runpy.run_path(str(ROOT / "scripts/generate"))["generate"](tmp_path)

    written = sorted(path.relative_to(tmp_path) for path in tmp_path.rglob("*.*"))
    stale = [str(path) for path in written if (ROOT / path).read_bytes() != (tmp_path / path).read_bytes()]
    by_hand = Path("charts/sliceway/templates/NOTES.txt")
    chart = {path.relative_to(ROOT) for path in (ROOT / "charts").rglob("*.*")} - {by_hand}
    assert chart <= set(written) and len(written) == 4 + len(chart)
    assert stale == [], "run scripts/generate"
