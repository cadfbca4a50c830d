"""Following output through broken streams. The commands' tests cover ranks, attempts and replaced pods."""

import asyncio
from contextlib import aclosing

import pytest

from sliceway.view.logs.container_log import LONGEST_LINE, ContainerLog
from sliceway.view.logs.follow import Kind, job_output
from tests.support.cluster import job, pod

pytestmark = pytest.mark.slow

FLEET = "v5e-4=1"


def test_reading_resumes_exactly_even_among_equal_lines_and_inside_a_long_one(cluster):
    long = f"head -c {2 * LONGEST_LINE} /dev/zero | tr '\\0' x; echo"
    cluster.apply(pod("writer", f"yes same | head -n 7; {long}; echo end", "dev-cpu"))
    cluster.wait_for_phase("writer", "Succeeded", kind="pod")

    async def two_lines_a_request(client):
        log, texts = ContainerLog(client, "default", "writer", "main", None), []
        while "end" not in texts:
            async with aclosing(log.read()) as lines:
                texts += [line[1] for _ in range(2) if (line := await anext(lines, None))]
        return texts

    texts = cluster.with_client(two_lines_a_request)
    assert texts[:7] == ["same"] * 7
    assert "".join(texts[7:]) == "x" * (2 * LONGEST_LINE) + "end"


def test_following_survives_a_restart_of_the_api_server(cluster, tmp_path):
    go = tmp_path / "go"
    count = f"i=0; until [ -e {go} ]; do i=$((i+1)); echo $i; sleep 0.05; done; echo total $i"
    cluster.apply(job("counts", count, "v5e-4"))

    async def follow(client):
        texts = []
        async for line in job_output(client, "default", "counts", follow=True):
            if line.kind is Kind.OUTPUT:
                texts.append(line.text)
            if line.text == "10":
                await asyncio.to_thread(cluster.dev.restart_apiserver)
                go.touch()
        return texts

    *numbers, total = cluster.with_client(follow)
    assert numbers == [str(number) for number in range(1, int(total.split()[1]) + 1)]
