import os
from pathlib import Path

import pytest

from tests.support.jax_gang import Finished, in_compile_pod, run, running


@pytest.fixture
def folder(tmp_path: Path) -> Path:
    return tmp_path / "team" / "key"


def compile_with(folder: Path | str, *command: str, **variables: str) -> Finished:
    return run(in_compile_pod(command), {"SLICEWAY_COMPILE_DIR": str(folder), **variables})


def paused_writer(folder: Path, word: str, gate: Path) -> list[str]:
    """Writes half of a file, and the rest once the gate is opened."""
    os.mkfifo(gate)
    script = (
        f'trap "exit 0" TERM; exec 3<>{gate} 4>"$1"; echo {word} >&4; echo half; read _ <&3; echo {word} >&4'
    )
    return in_compile_pod(["bash", "-c", script, "bash", f"{folder}/step.pickle"])


def test_a_second_identical_job_reuses_the_entry(folder: Path) -> None:
    command = ("sh", "-c", 'echo working; echo program > "$SLICEWAY_COMPILE_DIR/step.pickle"')
    assert compile_with(folder, *command) == Finished(0, "working\n")
    second = compile_with(folder, *command)
    assert second.code == 0
    assert "reusing" in second.output and "working" not in second.output
    assert (folder / "step.pickle").read_text() == "program\n"


def test_an_edited_script_or_a_damaged_output_is_compiled_again(folder: Path, tmp_path: Path) -> None:
    script, output = tmp_path / "compile.sh", folder / "step.pickle"
    for version in ("one", "two"):
        script.write_text(f'echo {version} > "$1"')
        compile_with(folder, "sh", str(script), str(output))
        assert output.read_text() == f"{version}\n"

    output.write_text("tw")
    compile_with(folder, "sh", str(script), str(output))
    assert output.read_text() == "two\n"


def test_a_stale_output_is_withdrawn_when_compiling_again_fails(folder: Path, tmp_path: Path) -> None:
    script, output = tmp_path / "compile.sh", folder / "step.pickle"
    script.write_text('echo old > "$1"')
    compile_with(folder, "sh", str(script), str(output))
    assert output.exists()
    script.write_text('echo torn > "$1"; exit 7')
    assert compile_with(folder, "sh", str(script), str(output)).code == 7
    assert list(folder.iterdir()) == []


def test_the_neuron_cache_is_staged_and_the_jax_cache_keeps_its_path(folder: Path) -> None:
    script = 'mkdir "$NEURON_COMPILE_CACHE_URL"; touch "$NEURON_COMPILE_CACHE_URL/model.neff"; env'
    result = compile_with(
        folder,
        *("sh", "-c", script),
        NEURON_COMPILE_CACHE_URL=f"{folder}/neuron",
        JAX_COMPILATION_CACHE_DIR=f"{folder}/jax",
        NEIGHBOUR=f"{folder}2",
    )
    seen = result.output.splitlines()
    assert f"NEURON_COMPILE_CACHE_URL={folder}/neuron" not in seen
    assert {f"JAX_COMPILATION_CACHE_DIR={folder}/jax", f"NEIGHBOUR={folder}2"} <= set(seen)
    assert (folder / "neuron" / "model.neff").exists()


def test_two_compile_pods_at_once_publish_only_whole_files(folder: Path, tmp_path: Path) -> None:
    variables = {"SLICEWAY_COMPILE_DIR": str(folder)}
    with (
        running(paused_writer(folder, "a", tmp_path / "a"), variables) as first,
        running(paused_writer(folder, "b", tmp_path / "b"), variables) as second,
    ):
        first.wait_for_output("half")
        second.wait_for_output("half")
        assert not (folder / "step.pickle").exists()
        for word, pod in (("a", first), ("b", second)):
            (tmp_path / word).write_text("\n")
            assert pod.wait().code == 0
            assert (folder / "step.pickle").read_text().split() == [word, word]


def test_a_stopped_command_publishes_nothing_even_if_it_exits_0(folder: Path, tmp_path: Path) -> None:
    with running(paused_writer(folder, "a", tmp_path / "a"), {"SLICEWAY_COMPILE_DIR": str(folder)}) as pod:
        pod.wait_for_output("half")
        pod.child.terminate()
        assert pod.wait().code == 143
    assert list(folder.iterdir()) == []


def test_a_killed_compile_pod_does_not_hinder_the_next(folder: Path, tmp_path: Path) -> None:
    with running(paused_writer(folder, "a", tmp_path / "a"), {"SLICEWAY_COMPILE_DIR": str(folder)}) as pod:
        pod.wait_for_output("half")
        pod.child.kill()
        pod.wait()
        (tmp_path / "a").write_text("\n")
    assert not (folder / "step.pickle").exists()

    [abandoned] = folder.iterdir()
    os.utime(abandoned, (0, 0))
    assert compile_with(folder, "touch", f"{folder}/step.pickle").code == 0
    assert (folder / "step.pickle").exists() and not abandoned.exists()


def test_the_log_ends_with_the_cause_however_much_follows_it(folder: Path) -> None:
    script = "echo 'RESOURCE_EXHAUSTED: Used 20G of 16G hbm' >&2; seq 5000; exit 3"
    result = compile_with(folder, "sh", "-c", script)
    assert result.code == 3
    assert result.output.endswith(
        "5000\nsliceway: the compile command failed: RESOURCE_EXHAUSTED: Used 20G of 16G hbm\n"
    )


@pytest.mark.parametrize(
    ("command", "code", "words"),
    [
        (["no-such-program"], 127, "cannot run the compile command 'no-such-program'"),
        (["sh", "-c", "kill -KILL $$"], 137, "killed by signal 9"),
        ([], 2, "usage"),
    ],
)
def test_a_command_that_cannot_finish_is_explained(
    folder: Path, command: list[str], code: int, words: str
) -> None:
    result = compile_with(folder, *command)
    assert result.code == code
    assert words in result.output


def test_an_unwritable_cache_names_the_field(tmp_path: Path) -> None:
    (tmp_path / "file").touch()
    result = compile_with(tmp_path / "file" / "key", "true")
    assert result.code == 1
    assert "spec.compile.cacheDir" in result.output and "Traceback" not in result.output


def test_a_bucket_is_handed_to_the_command_as_it_is() -> None:
    url = "nodriver://bucket/key"
    assert compile_with(url, "sh", "-c", "echo $SLICEWAY_COMPILE_DIR") == Finished(0, f"{url}\n")
