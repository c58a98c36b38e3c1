"""Checking every node of a cluster before any training."""

import uuid
from collections import defaultdict

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from shiftsweep.errors import InputError, scrub
from shiftsweep.results.store.config import content_id
from shiftsweep.results.store.files import write_atomically
from shiftsweep.results.store.places import remove_folder
from shiftsweep.results.store.records import TrialPlan
from shiftsweep.results.store.store import Store
from shiftsweep.sweeps.executors.on_ray.node_check import NodeCheck, check_node, describe_versions
from shiftsweep.sweeps.executors.on_ray.placement import Placement
from shiftsweep.sweeps.plan.planning import Sweep

_TIMEOUT_SECONDS = 180
_MAX_DATA_SETS = 4
_NAMED_NODES = 3


def preflight(sweep: Sweep, store: Store, placement: Placement) -> list[str]:
    """Raises for a fault, and returns warnings. A node that starts later is checked by its first trial."""
    folder = store.run_folder.absolute()
    scratch = folder / "store" / "preflight"
    marker = scratch / uuid.uuid4().hex
    write_atomically(marker, b"")
    plans = {
        content_id(planned.cell.config.source.as_section()): TrialPlan(
            planned.cell.config, sweep.spec.seeds[0], "preflight"
        )
        for planned in sweep.cells
    }
    by_method = {planned.cell.config.method.name: planned.cell.config for planned in sweep.cells}
    inputs = list(plans.values())[:_MAX_DATA_SETS], list(by_method.values())
    check = NodeCheck(marker, folder, describe_versions(), sweep.workplace, *inputs)
    task = ray.remote(num_cpus=0, max_retries=0, max_calls=1)(check_node)
    tasks = {
        task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote(
            check, node["NodeID"], placement.slots_on(node["Resources"]) > 0
        ): node
        for node in ray.nodes()
        if node["Alive"]
    }
    ended, late = ray.wait(list(tasks), num_returns=len(tasks), timeout=_TIMEOUT_SECONDS)
    living = {node["NodeID"] for node in ray.nodes() if node["Alive"]}
    nodes_with: dict[str, list[str]] = defaultdict(list)
    for reference in ended:
        try:
            faults = ray.get(reference)
        except RayError as error:
            cause = scrub(str(error).strip().splitlines()[-1])
            faults = [f"cannot run shiftsweep: {cause}"] if tasks[reference]["NodeID"] in living else []
        for fault in faults:
            nodes_with[fault].append(tasks[reference]["NodeManagerAddress"])
    for reference in late:
        ray.cancel(reference, force=True)
    remove_folder(scratch)
    if nodes_with:
        raise InputError("\n".join(f"preflight: {_name(nodes)} {fault}" for fault, nodes in nodes_with.items()))
    slow = [tasks[reference]["NodeManagerAddress"] for reference in late]
    return [f"preflight: {_name(slow)} gave no answer in {_TIMEOUT_SECONDS} s"] if slow else []


def _name(addresses: list[str]) -> str:
    more = f" and {len(addresses) - _NAMED_NODES} more" if len(addresses) > _NAMED_NODES else ""
    return f"node {addresses[0]}" if len(addresses) == 1 else f"each of {', '.join(addresses[:_NAMED_NODES])}{more}"
