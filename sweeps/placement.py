"""What each trial asks Ray for, and how many can run at once."""

from dataclasses import dataclass

import ray

from shiftsweep.errors import SettingError
from shiftsweep.search_spaces.schema import Resources


@dataclass(frozen=True)
class Placement:
    cpus: int
    gpus: float
    slots: int


def place(resources: Resources) -> Placement:
    """Tune waits without a word for a request that no node can meet, so refuse it here."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    most = {kind: max(node.get(kind, 0) for node in nodes) for kind in ("CPU", "GPU")}
    cpus = resources.cpus
    gpus = min(1, most["GPU"]) if resources.gpus is None else resources.gpus
    if gpus > most["GPU"]:
        raise SettingError("resources.gpus", f"a trial asks for {gpus:g}, but there is no GPU")
    slots = sum(
        int(min(node.get("CPU", 0) // cpus, node.get("GPU", 0) / gpus + 1e-9 if gpus else float("inf")))
        for node in nodes
    )
    if not slots:
        raise SettingError("resources.cpus", f"a trial asks for {cpus}, but no machine that it can use has as many")
    return Placement(cpus, gpus, min(slots, resources.max_concurrent or slots))
