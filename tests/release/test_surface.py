"""The files, flags and names that the release accepted or showed mean the same today."""

import importlib.util
import json
import shutil

import pytest

from sliceway.worker import protocol
from sliceway.worker.helper.compile_cache.store import Manifest, ProgramStore
from sliceway.worker.protocol import coordinator_pb2
from tests.release import probes
from tests.release.frozen import FIXTURES, changes, manifest, released
from tests.support.commands import sliceway
from tests.support.jax_gang import in_compile_pod, run


def test_the_comparison_finds_what_is_dropped_or_changed_and_allows_new_keys():
    then = {"kept": 1, "dropped": 2, "inner": [{"changed": 3}], "shorter": [4, 5]}
    now = {"kept": 1, "new": 0, "inner": [{"changed": 0}], "shorter": [4]}

    assert changes(then, now) == [
        ".dropped is missing",
        ".inner[0].changed was 3 and is 0",
        ".shorter was [4, 5] and is [4]",
    ]


def test_a_job_a_queue_and_a_configuration_mean_the_same():
    assert changes(released("inputs"), probes.parsed_inputs()) == []


def test_the_resources_keep_their_fields_and_defaults():
    assert changes(released("resources"), probes.resource_fields()) == []


def test_every_command_keeps_its_flags():
    assert changes(released("flags"), probes.flags()) == []


def test_the_agents_protocol_keeps_its_names_and_field_numbers():
    assert changes(released("protocol"), probes.protocol(coordinator_pb2.DESCRIPTOR)) == []
    assert changes(released("names")["protocol"], vars(protocol)) == []


@pytest.mark.parametrize("module", released("names")["modules"])
def test_a_module_that_pods_name_can_still_be_run(module):
    spec = importlib.util.find_spec(module)
    assert spec
    if spec.submodule_search_locations:
        assert importlib.util.find_spec(f"{module}.__main__")
    else:
        assert '__name__ == "__main__"' in spec.loader.get_source(module)


def test_commands_that_need_no_cluster_print_the_same_keys():
    assert changes(released("offline-output"), probes.offline_output()) == []


def test_the_bundled_scenarios_keep_their_names():
    listed = {each["name"] for each in sliceway("simulate", "--list", "--json").json}
    assert listed >= set(released("names")["scenarios"])


@pytest.mark.parametrize("scenario", released("results"))
def test_a_scenario_gives_the_same_result(scenario):
    then, now = released("results")[scenario], probes.simulate(scenario)

    assert changes(probes.keys(then), probes.keys(now)) == []
    for key in ("version", "policy", "seed", "costs", "trace", "faultTrace"):
        assert changes(then[key], now[key], key) == []
    for key in ("chips", "hosts", "faults", "availability"):
        assert now["fleet"][key] == pytest.approx(then["fleet"][key])
    for old, new in zip(then["jobs"], now["jobs"], strict=True):
        exact = ("name", "queue", "chips", "phase", "submittedAt", "startedAt", "restarts", "preemptions")
        assert {key: new[key] for key in exact} == {key: old[key] for key in exact}
        assert new["goodput"] == pytest.approx(old["goodput"], abs=0.001), old["name"]


def test_a_compiled_program_is_found_and_read():
    entry = released("compiled")

    found = ProgramStore(str(FIXTURES / "compiled/helper")).read(Manifest(**entry["manifest"]))

    assert found == entry["executable"].encode()


def test_a_compile_commands_results_are_reused(tmp_path):
    folder = shutil.copytree(FIXTURES / "compiled/command", tmp_path / "key")

    result = run(in_compile_pod(["false"]), {"SLICEWAY_COMPILE_DIR": str(folder)})

    assert (result.code, "reusing" in result.output) == (0, True), result.output


@pytest.mark.slow
def test_a_cluster_shows_the_same_names_and_stores_the_releases_objects_whole(start_cluster, tmp_path):
    cluster = start_cluster(probes.FLEET)
    assert changes(released("live"), probes.live(cluster, tmp_path)) == []

    # With no controller, nothing but the API server's validation and pruning can change these.
    cluster.dev.stop("controller")
    cluster.kubectl("delete", "queue", "research")
    written = [manifest("job"), manifest("queue")]
    for number, scene in enumerate(released("records").values()):
        for name, each in scene["jobs"].items():
            written.append(
                each["object"] | {"metadata": {"name": f"{name}-{number}", "namespace": "default"}}
            )
    cluster.apply(*written)
    with_status = json.dumps({"apiVersion": "v1", "kind": "List", "items": written[2:]})
    cluster.kubectl("apply", "--server-side", "--subresource=status", "-f", "-", input=with_status)

    stored = {each["metadata"]["name"]: each for each in cluster.items("msj,queues")}
    assert changes({each["metadata"]["name"]: each for each in written}, stored) == []
