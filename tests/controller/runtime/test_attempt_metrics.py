from itertools import pairwise

from sliceway.controller.runtime.metrics import Metrics


def test_each_attempt_and_its_losses_are_counted_once():
    first = {"number": 1}
    ended = first | {"lostSeconds": 30}
    second = {"number": 2, "resumeSource": "Memory"}
    history = [[], [first], [first], [ended], [ended | {"lostSteps": 2, "lostSeconds": 3}, second], [second]]
    metrics = Metrics()
    for before, after in pairwise(history):
        metrics.count_attempts({"attempts": before}, {"attempts": after})

    value = metrics.registry.get_sample_value
    assert value("sliceway_attempts_total", {"resume_source": "None"}) == 1
    assert value("sliceway_attempts_total", {"resume_source": "Memory"}) == 1
    assert (value("sliceway_lost_steps_total"), value("sliceway_lost_seconds_total")) == (2, 3)
