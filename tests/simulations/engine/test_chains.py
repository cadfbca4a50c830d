import pytest

from sliceway.api.errors import InputError
from tests.support.scenarios import job, pools, run


def test_job_waits_for_its_predecessor_and_the_run_ends_if_that_cannot_start(tmp_path):
    jobs = [job("b", after=["a"]), job("a"), job("huge", slices=9), job("stuck", after=["huge"])]
    result = run(tmp_path, fleet=pools(2), jobs=jobs, failures={"perThousandHostDays": 0.001})
    by_name = {each.name: each for each in result.jobs}
    assert [by_name[name].phase for name in ("a", "b", "stuck")] == ["Succeeded", "Succeeded", "Queued"]
    assert by_name["b"].seconds["queued"] == pytest.approx(sum(by_name["a"].seconds.values()))


def test_unknown_predecessor_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"after.*typo.* is not one of the `jobs` of namespace default"):
        run(tmp_path, fleet=pools(1), jobs=[job(after=["typo"])])
