import errno
import os

from sliceway.worker.helper.compile_cache.publish import CompileFolder


def test_a_mount_that_cannot_rename_or_set_times_still_gets_the_outputs(tmp_path, monkeypatch):
    def refuse(*_, **__):  # as Mountpoint for S3 does
        raise OSError(errno.ENOSYS, "Function not implemented")

    for call in "rename", "replace", "utime", "chmod":
        monkeypatch.setattr(os, call, refuse)
    folder = CompileFolder(tmp_path, ["true"])
    with folder.staging() as staging:
        (staging / "step").write_text("compiled")
        folder.publish(staging)
    assert folder.is_complete()
    assert {each.name for each in tmp_path.iterdir()} == {"step", ".compiled.json"}
