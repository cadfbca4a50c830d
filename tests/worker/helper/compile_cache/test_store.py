import dataclasses
from pathlib import Path

import pytest

from sliceway.worker.helper.compile_cache.store import Manifest, ProgramStore, UnusableEntry

MANIFEST = Manifest("step", devices="4 x cpu", arguments="a", versions="jax 1", flags="", program="p")


def test_an_entry_reads_back_as_it_was_written(tmp_path: Path) -> None:
    ProgramStore(str(tmp_path)).write(MANIFEST, b"first\nsecond")
    assert ProgramStore(str(tmp_path)).read(MANIFEST) == b"first\nsecond"


def test_an_empty_folder_has_no_entry(tmp_path: Path) -> None:
    with pytest.raises(UnusableEntry, match="no entry"):
        ProgramStore(str(tmp_path / "absent")).read(MANIFEST)


@pytest.mark.parametrize("field", ["devices", "arguments", "versions", "flags", "program"])
def test_any_change_makes_an_entry_stale_and_the_new_one_stands_beside_it(tmp_path: Path, field: str) -> None:
    store = ProgramStore(str(tmp_path))
    store.write(MANIFEST, b"old")
    changed = dataclasses.replace(MANIFEST, **{field: "other"})
    with pytest.raises(UnusableEntry, match=rf"stale \(changed: {field}\)"):
        store.read(changed)

    store.write(changed, b"new")
    assert (store.read(MANIFEST), store.read(changed)) == (b"old", b"new")


def test_no_truncation_or_flipped_bit_is_ever_read(tmp_path: Path) -> None:
    store = ProgramStore(str(tmp_path))
    store.write(MANIFEST, b"executable")
    [entry] = tmp_path.glob("programs/*")
    whole = entry.read_bytes()
    for at, byte in enumerate(whole):
        for damaged in (whole[:at], whole[:at] + bytes([byte ^ 1]) + whole[at + 1 :]):
            entry.write_bytes(damaged)
            with pytest.raises(UnusableEntry, match="corrupt"):
                store.read(MANIFEST)


def test_a_function_name_cannot_leave_the_folder(tmp_path: Path) -> None:
    ProgramStore(str(tmp_path)).write(dataclasses.replace(MANIFEST, name="../<lambda>"), b"")
    assert [path.parent.name for path in tmp_path.rglob("*.program")] == ["programs"]


def test_a_url_is_reached_through_fsspec(tmp_path: Path) -> None:
    url = f"memory://{tmp_path.name}/key"
    ProgramStore(url).write(MANIFEST, b"executable")
    assert ProgramStore(url).read(MANIFEST) == b"executable"
    with pytest.raises(UnusableEntry, match="changed: flags"):
        ProgramStore(url).read(dataclasses.replace(MANIFEST, flags="--fast"))


def test_a_url_without_a_driver_says_what_to_install() -> None:
    with pytest.raises(OSError, match="needs fsspec and its driver"):
        ProgramStore("nodriver://bucket/key")
