from sliceway.backoff import delay


def test_the_wait_doubles_up_to_the_longest():
    assert [delay(tries, 0.5, 3) for tries in range(6)] == [0, 0.5, 1, 2, 3, 3]


def test_any_number_of_tries_gives_the_longest_wait():
    assert delay(10**30, 0.001, 300) == 300


def test_jitter_shortens_the_wait_by_up_to_a_half():
    assert [delay(3, 1, 60, jitter) for jitter in (0, 0.5, 1)] == [4, 3, 2]
