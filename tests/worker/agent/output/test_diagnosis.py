"""The error that is found in a worker's output. tests/recovery/test_errors.py has real torchrun and Ray."""

import random
import subprocess
import sys
import tracemalloc

import pytest

from sliceway.worker.agent.output.diagnosis import RECENT_SECONDS, Diagnoser, Diagnosis

NAN = "ValueError: the loss is nan"
ECHO = "RuntimeError: [gloo/transport/tcp/pair.cc:553] Connection closed by peer [10.0.0.2]:35525"
CLOSING = "W1230 23:35:49.908 7 torch/distributed/elastic/multiprocessing/api.py:1028] Sending process 9\n"


def traceback(exception, prefix="", function="<module>"):
    lines = ("Traceback (most recent call last):", f'  File "t.py", line 1, in {function}', "    f()")
    return "".join(f"{prefix}{line}\n" for line in (*lines, *exception.split("\n")))


def summary(*ranks_and_codes):
    """As torchrun ends. Its root cause comes last."""
    failed = traceback("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ")
    entries = (
        f"  rank      : {rank} (local_rank: 0)\n  exitcode  : {code} (pid: 9)\n  error_file: <N/A>\n"
        for rank, code in ranks_and_codes
    )
    return failed + "".join(entries) + "=" * 60 + "\n"


def diagnose(*outputs, code=1):
    """A number among the outputs is that many seconds passing."""
    diagnoser, now = Diagnoser(), 1000.0
    for each in outputs:
        if isinstance(each, str):
            diagnoser.feed(2, each.encode(), now)
        else:
            now += each
    diagnoser.feed(2, b"", now)
    return diagnoser.diagnose(code, now)


RAISE = "def f(): raise ValueError('the loss is nan')\n"
LOGGED = "import logging\ndef g():\n try: 1 / 0\n except Exception: logging.exception('retrying')\ng()\n"


@pytest.mark.parametrize(
    ("program", "error"),
    [
        (RAISE + "f()", NAN),
        (LOGGED + RAISE + "f()", NAN),
        (RAISE + "try: {}[1]\nexcept KeyError: f()", NAN),
        (RAISE + "try: f()\nfinally: raise RuntimeError('Connection closed by peer')", NAN),
        (RAISE + "import atexit; atexit.register(lambda: 1 / 0); f()", NAN),
        (RAISE + "class A:\n def __del__(self): 1 / 0\na = A()\nf()", NAN),
        (RAISE + "import sys; print('50%|## | 5/10', end='', file=sys.stderr); f()", NAN),
        ("raise ValueError('the loss is nan\\n' + 'Hint: more\\n' * 500)", NAN),
        ("assert False", "AssertionError"),
        ("import struct; struct.pack('b')", "struct.error: pack expected 1 items for packing (got 0)"),
        (LOGGED + "print('step\\n' * 5); raise SystemExit('no such data set')", ""),
    ],
)
def test_what_python_prints_is_read_however_it_is_cut_into_pieces(program, error):
    done = subprocess.run(
        [sys.executable, "-uc", program], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert diagnose(done.stdout).error == diagnose(*done.stdout).error == error


def test_the_traceback_is_kept_with_the_last_lines_when_a_script_goes_on_after_it():
    found = diagnose(traceback(NAN), "uploading\n" * 50_000, "done\n", code=7)
    assert found.error == NAN
    assert found.output == traceback(NAN) + "[...]\nuploading\nuploading\ndone"


@pytest.mark.parametrize(("seconds", "code"), [(RECENT_SECONDS + 1, 1), (0, 137)])
def test_an_exception_that_was_survived_is_not_the_error(seconds, code):
    assert diagnose(traceback(NAN), seconds, code=code) == Diagnosis(traceback(NAN).strip())


@pytest.mark.parametrize("tee", ["", "[default1]:"])
def test_mixed_tracebacks_are_told_apart_and_an_echo_loses_even_if_it_comes_first(tee):
    echo, real = traceback(ECHO, "[rank2]: "), traceback(f"{NAN}\nin layer 7", f"{tee}[rank3]: ")
    mixed = [
        line
        for pair in zip([*echo.splitlines(True), ""], real.splitlines(True), strict=True)
        for line in pair
    ]
    found = diagnose(*mixed, CLOSING, summary((3, -15), (2, 1)))
    assert found == Diagnosis(real.replace(tee, "").strip(), f"PyTorch rank 3 raised {NAN}", 1000)


def test_the_first_exception_stands_however_long_torchrun_waits_for_the_other_processes():
    first, second = traceback(NAN, "[rank3]: "), traceback("KeyError: 1", "[rank2]: ")
    found = diagnose(first, 1, second, CLOSING, 600, summary((2, 1), (3, 1)))
    assert found.error == f"PyTorch rank 3 raised {NAN}"


@pytest.mark.parametrize(("code", "words"), [(-9, "was killed by SIGKILL"), (2, "exited with code 2")])
def test_a_process_that_raised_nothing_is_named_with_the_output_before_torchruns_own(code, words):
    before = traceback("OSError: harmless") + traceback(ECHO, "[rank2]: ") + "last words"
    found = diagnose(before + "\n", CLOSING, summary((1, -15), (3, code), (2, 1)))
    assert found == Diagnosis(before, f"PyTorch rank 3 {words}")


def test_an_unmarked_exception_gets_a_rank_only_if_one_process_failed():
    assert (
        diagnose(traceback(NAN), CLOSING, summary((2, -15), (3, 1))).error == f"PyTorch rank 3 raised {NAN}"
    )
    assert diagnose(traceback(NAN), CLOSING, summary((2, 1), (3, 1))).error == NAN


def test_a_host_with_only_echoes_says_so_and_reports_nothing_early():
    assert diagnose(traceback(ECHO, "[rank0]: "), CLOSING, summary((0, 1))).is_echo
    diagnoser = Diagnoser()
    diagnoser.feed(2, (traceback(ECHO, "[rank0]: ") + traceback(NAN)).encode(), 0)
    assert diagnoser.fatal(0) is None


def test_any_output_takes_bounded_memory_and_gives_a_bounded_answer():
    rng, diagnoser = random.Random(0), Diagnoser()
    tracemalloc.start()
    try:
        for rank in range(600):
            pieces = (traceback(f"{NAN} {'x' * 9000}", f"[rank{rank}]: "), CLOSING, summary((rank, -99)))
            for data in (*map(str.encode, pieces), rng.randbytes(2000), b"y" * 60_000, b"\n"):
                diagnoser.feed(2, data, 0)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    diagnoser.feed(2, traceback(f"{NAN} {'x' * 9000}", "[rank0]: ").encode(), 0)
    found = diagnoser.diagnose(1, 0)
    assert held < 4 << 20
    assert len(found.error) == 300 and NAN in found.output and len(found.output) <= 2000


def test_ray_trains_worker_is_named_whatever_ray_copies_to_the_driver_meanwhile():
    group = traceback("ray.train.WorkerGroupError: Training failed due to worker errors:")
    real = "[Rank 1 Error Snippet]:\n" + traceback(NAN, function="train")
    echo = "\n[Rank 0 Error Snippet]:\n" + traceback(ECHO, function="train")
    copies = traceback("KeyError: 1", "\x1b[36m(TrainController pid=25507)\x1b[0m ")
    found = diagnose(*(line + copies for line in (group + real + echo).splitlines(True)))
    assert found.error == f"Ray Train rank 1 raised {NAN}"
