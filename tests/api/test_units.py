import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sliceway.api.durations import exact_duration, format_duration, parse_duration
from sliceway.api.errors import InputError
from sliceway.api.names import format_time, parse_time
from sliceway.api.quantities import parse_quantity


@pytest.mark.parametrize(
    ("text", "seconds"),
    {
        "90s": 90,
        "1h30m": 5400,
        "1h 30m": 5400,
        "30d": 2_592_000,
        "500ms": 0.5,
        "1.5h": 5400,
        "90 min": 5400,
        " 2 Hours ": 7200,
        "1w": 604_800,
        "0": 0,
    }.items(),
)
def test_durations_are_read_as_people_write_them(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "90", "-5s", "1h30", "soon", "1e9s", "infs", "1 month", "1s" * 500])
def test_what_is_not_a_duration_is_refused_briefly_with_an_example(text):
    with pytest.raises(InputError, match="such as 90s") as refusal:
        parse_duration(text)
    assert len(str(refusal.value)) < 200


def test_a_duration_of_centuries_is_refused():
    with pytest.raises(InputError, match="100 years"):
        parse_duration("99999999d")


@pytest.mark.parametrize(
    ("seconds", "text"),
    {0: "0s", 0.45: "450ms", 2.54: "2.5s", 59.7: "1m", 90: "1m30s", 3599.9: "1h", 90_000: "1d1h"}.items(),
)
def test_durations_are_shown_in_their_two_largest_units(seconds, text):
    assert format_duration(seconds) == text


@settings(deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.floats(0, 1e9))
def test_a_shown_duration_reads_back_close_to_what_it_was(seconds):
    assert parse_duration(format_duration(seconds)) == pytest.approx(seconds, rel=0.05, abs=0.001)


@pytest.mark.parametrize(
    ("text", "thousandths"),
    [
        ("4", 4000),
        ("500m", 500),
        (0.1, 100),
        ("1.5Gi", 3 * 2**29 * 1000),
        ("2k", 2_000_000),
        ("1e3", 1_000_000),
        ("1E", 10**21),
        ("1n", 1),
    ],
)
def test_quantities_are_exact_thousandths_rounded_up(text, thousandths):
    assert parse_quantity(text) == thousandths


@pytest.mark.parametrize("text", ["", "4GB", "-1", "1e999999999", "1K"])
def test_what_is_not_a_quantity_is_refused(text):
    with pytest.raises(InputError, match="not a quantity"):
        parse_quantity(text)


@pytest.mark.parametrize(("seconds", "text"), [(0, "0s"), (90, "1m30s"), (86_401, "1d1s"), (10_800, "3h")])
def test_an_exact_duration_reads_back_as_the_same_seconds(seconds, text):
    assert (exact_duration(seconds), parse_duration(text)) == (text, seconds)


def test_times_are_written_in_utc_and_read_from_any_zone():
    assert format_time(86_400.9) == "1970-01-02T00:00:00Z"
    assert parse_time("1970-01-02T00:00:00Z") == parse_time("1970-01-02T01:00:00+01:00") == 86_400


@pytest.mark.parametrize("text", ["tomorrow", "2026-01-01T00:00:00"])
def test_a_time_that_names_no_instant_is_refused(text):
    with pytest.raises(InputError, match="RFC 3339"):
        parse_time(text)
