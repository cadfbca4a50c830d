from pathlib import Path

import pytest

from sliceway.api.errors import InputError
from sliceway.simulations.scenario.load import ResolvedScenario, load_scenario
from tests.support.scenarios import job, pools, run, scenario_of

SCENARIO = """\
fleet:
  - {domain: v5e-16, count: 4}
jobs:
  - name: big
    work: 1h30m
    spec:
      accelerator: v5e-16
      slices: 2
"""

MANIFEST = """\
kind: ConfigMap
---
apiVersion: sliceway.dev/v1
kind: MultisliceJob
metadata: {name: llama, namespace: team, labels: {a: b}}
spec:
  accelerator: v5e-16
  slices: 3
  checkpoint: {dir: /mnt/checkpoints}
  template: {spec: {containers: [{name: main, image: trainer}]}}
"""


def load(folder: Path, text: str, *overrides: str) -> ResolvedScenario:
    (folder / "s.yaml").write_text(text, encoding="utf-8")
    return load_scenario(folder / "s.yaml", overrides)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + SCENARIO.replace("\n", "\r\n"),
        "---\n" + SCENARIO.replace("1h30m", "90 min").replace("v5e-16", "V5E-4x4") + "queues:\n---\n",
        SCENARIO.replace(": 2", ":\u00a0'2'"),
        SCENARIO.replace("slices: 2", "<<: {slices: 02, accelerator: h100-8}"),
    ],
    ids=range(4),
)
def test_a_scenario_reads_the_same_however_it_was_typed(text: str, tmp_path: Path) -> None:
    assert load(tmp_path, text) == load(tmp_path, SCENARIO)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("slices:", "slice:", r"s.yaml, line 8: jobs\[0\].spec.slice: unknown key; did you mean slices\?"),
        ("jobs:", "Jobs:", r"line 3: Jobs: unknown key; did you mean jobs\?"),
        ("count: 4", "count: 4, per_block: 2", r"line 2: .*per_block: unknown key; did you mean perBlock\?"),
        ("count: 4", "count: true", "line 2: .*count: must be a number, not true"),
        ("1h30m", "90", "line 5: .*'90' is not a duration"),
        ("1h30m", "{parameters: 1e9, tokns: 1e9, mfu: 0.5}", r"line 5: .*did you mean tokens\?"),
        (
            "1h30m",
            "{parameters: 1e9, tokens: 1e9, mfu: 50}",
            "line 5: .*mfu: must be less than or equal to 1",
        ),
        ("1h30m", "{parameters: 1e-320, tokens: 1, mfu: 1}", "line 5: .*parameters: must be greater"),
        ("    work: 1h30m\n", "", "line 4: .*work: is required"),
        ("accelerator: v5e-16", "accelerator: v5e-17", "line 7: .*the nearest: v5e-16"),
        ("count: 4", "count: 4, carve: cubes", "line 2: .*cubes needs"),
        ("count: 4", "count: 400000", "line 2: .*1,600,000 hosts; the limit is 500,000"),
        ("slices: 2", "slices: 2\n      slices: 3", "line 9: the key 'slices' is already on line 8"),
        ("      slices", "\tslices", "line 8: .*not tabs"),
        ("1h30m", "!!python/name:os.system", "line 5: the tag"),
    ],
)
def test_a_mistake_is_refused_with_its_line(old: str, new: str, message: str, tmp_path: Path) -> None:
    with pytest.raises(InputError, match=message):
        load(tmp_path, SCENARIO.replace(old, new))


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("version: 2", "version: must be 1"),
        ("costs: cheap", "costs: must be none"),
        ("failures: {repair: 1h}", "needs either perThousandHostDays or trace"),
        ("failures: {perThousandHostDays: 1e9}\nduration: 30d", "faults; the limit is"),
        ("queues: [{name: a, quota: {v5x: 1}}]", "unknown accelerator family"),
        ("queues: [{name: a}, {name: a}]", "used twice"),
        ("events: [{at: 1h, fail: {job: bug}}]", "'bug' is not one of the `jobs`"),
        ("events: [{at: 1h, fail: {job: big, slice: 2}}]", "slice: must be from 0 to 1"),
        ("events: [{at: 1h}]", "exactly one of"),
        ("trace: {file: x.csv, accelerator: h100}", "no domain that serves h100"),
        ("a: " + "[" * 40 + "]" * 40, "nested deeper than the limit"),
        ("a: " + "[" * 100_000, "nest"),
        ("a: &a [*a]", "no complete anchor"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(40)), "nested deeper"),
        (
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 99}]\n" for n in range(9)),
            "aliases included",
        ),
    ],
    ids=lambda text: text[:24],
)
def test_a_bad_or_boundless_section_is_refused(extra: str, message: str, tmp_path: Path) -> None:
    with pytest.raises(InputError, match=rf"s.yaml, line \d+: .*{message}"):
        load(tmp_path, SCENARIO + extra)


@pytest.mark.parametrize(
    "overrides",
    [
        ["jobs.big.work=36500d", "jobs.big.spec.checkpoint.interval=1s"],
        ["jobs.big.work=null", "duration=36500d", "jobs.big.spec.checkpoint.interval=auto", "costs=none"],
        ["jobs.big.work=null", "jobs.big.spec.timeLimit=36500d", "jobs.big.spec.checkpoint.interval=1m"],
    ],
    ids=["work", "duration", "timeLimit"],
)
def test_a_run_of_too_many_saves_is_refused(overrides: list[str], tmp_path: Path) -> None:
    with pytest.raises(InputError, match=r"would save about [\d,]+ times; the limit is 10,000,000"):
        load(tmp_path, SCENARIO, *overrides)


def test_jobs_that_must_take_turns_count_as_one_toward_the_limit_of_saves(tmp_path: Path) -> None:
    jobs = [job(f"job-{index}", None, checkpoint={"interval": "10s"}) for index in range(100)]

    assert len(scenario_of(tmp_path, duration="365d", fleet=pools(1), jobs=jobs).jobs) == 100


def test_copying_every_few_steps_needs_steps_that_take_time(tmp_path: Path) -> None:
    with pytest.raises(InputError, match=r"line 6: .*costs.step is 0s"):
        load(tmp_path, SCENARIO + "      checkpoint: {memory: {steps: 1}}\ncosts: {step: 0s}")


@pytest.mark.parametrize(
    ("costs", "stall"), [("{}", 0.02), ("{memorySave: 5s}", 0.2), ("{memorySave: 5s, memoryStall: 1s}", 1)]
)
def test_an_overlapped_stall_follows_the_copy_unless_it_is_given(
    costs: str, stall: float, tmp_path: Path
) -> None:
    assert load(tmp_path, SCENARIO + f"costs: {costs}").costs.memory_stall == stall


def test_a_file_past_the_size_limit_is_refused(tmp_path: Path) -> None:
    with pytest.raises(InputError, match="larger than the limit of 4 MB"):
        load(tmp_path, SCENARIO + "#" * 5_000_000)


def test_overrides_reach_list_items_by_index_or_name_and_make_sections(tmp_path: Path) -> None:
    overrides = ["fleet[0].count=9", "jobs.big.spec.slices=null", "jobs.0.spec.checkpoint.interval=5m"]

    plan = load(tmp_path, SCENARIO, *overrides, "costs=none", "costs.detect=3s")

    assert (len(plan.hosts), plan.jobs[0].spec.slices, plan.jobs[0].spec.checkpoint_interval) == (36, 1, 300)
    assert (plan.costs.detect, plan.costs.compile) == (3, 0)


def test_an_override_leaves_other_users_of_an_alias_alone(tmp_path: Path) -> None:
    text = SCENARIO.replace("spec:", "spec: &shared") + "  - {name: twin, work: 1h, spec: *shared}"

    assert [each.spec.slices for each in load(tmp_path, text, "jobs.twin.spec.slices=1").jobs] == [2, 1]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("seed", "write path=value"),
        ("jobs.small.work=1h", "jobs has no item 'small'"),
        ("jobs.big.work.mfu=1", "jobs.big.work is a single value"),
        ("failure.repair=1h", r"--set 'failure.repair=1h': failure: unknown key; did you mean failures\?"),
        ("jobs.big.spec.slice=null", "has no 'slice' to remove"),
    ],
)
def test_a_bad_override_is_named(override: str, message: str, tmp_path: Path) -> None:
    with pytest.raises(InputError, match=message):
        load(tmp_path, SCENARIO, override)


@pytest.mark.parametrize("entry", ["file: job.yaml", "spec: {file: job.yaml}"])
def test_a_job_can_come_from_its_manifest(entry: str, tmp_path: Path) -> None:
    (tmp_path / "job.yaml").write_text(MANIFEST)
    text = f"fleet: [{{domain: v5e-16}}]\njobs: [{{work: 1h, {entry}}}]"

    spec = load(tmp_path, text, "jobs.llama.spec.minSlices=2").jobs[0].spec

    assert (spec.name, spec.namespace, spec.slices, spec.min_slices) == ("llama", "team", 3, 2)
    assert spec.checkpoint_interval == "auto"


def test_a_mistake_in_a_manifest_names_its_own_line(tmp_path: Path) -> None:
    (tmp_path / "job.yaml").write_text(MANIFEST.replace("slices", "slicez"))

    with pytest.raises(InputError, match=r"job.yaml, line 8: spec.slicez"):
        load(tmp_path, "fleet: [{domain: v5e-16}]\njobs: [{work: 1h, file: job.yaml}]")


def test_a_scenario_can_add_an_accelerator(tmp_path: Path) -> None:
    labels = {"example.com/chip": ["mi300"]}
    family = {
        "name": "mi300",
        "resource": "amd.com/gpu",
        "chipsPerHost": 8,
        "sizes": [4, 8],
        "labels": labels,
    }
    jobs = [job(accelerator="mi300-4", slices=4)]

    result = run(tmp_path, accelerators=[family], fleet=pools(2, "mi300-8"), jobs=jobs, costs="none")

    assert (result.jobs[0].finished_at, result.fleet.utilization) == (3600, 1)
