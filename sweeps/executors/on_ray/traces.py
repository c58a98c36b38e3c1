"""Fetching from the nodes what their workers have left there about a crash or a hang."""

from contextlib import suppress

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from shiftsweep.sweeps.executors.on_ray.ray_session import log_folder
from shiftsweep.sweeps.schedule.diagnosis import Traces
from shiftsweep.sweeps.worker.watchdog import read_traces

_ANSWER_SECONDS = 30


def collect_traces(prefixes: list[str], has_died: bool) -> dict[str, Traces]:
    """Every node is asked, since the driver is not told where a trial is until it reports."""
    here, nodes = ray.get_runtime_context().get_node_id(), ray.nodes()
    task = ray.remote(num_cpus=0, max_retries=0)(_read_on_node)
    calls = [
        task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote(
            prefixes, has_died
        )
        for node in nodes
        if node["Alive"] and node["NodeID"] != here and node["Resources"].get("CPU")
    ]
    found = _read_on_node(prefixes, has_died)
    answers = 0
    for call in ray.wait(calls, num_returns=len(calls), timeout=_ANSWER_SECONDS)[0]:
        with suppress(RayError):
            found |= ray.get(call)
            answers += 1
    # Ray may report a worker's death before it has noticed that the whole node is gone, and may have noticed by now.
    is_gone = has_died and (answers < len(calls) or not all(node["Alive"] for node in nodes))
    return dict.fromkeys(prefixes if is_gone else (), Traces(node_is_gone=True)) | found


def _read_on_node(prefixes: list[str], has_died: bool) -> dict[str, Traces]:
    return read_traces(log_folder(), prefixes, has_died)
