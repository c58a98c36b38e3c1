"""The preflight's task on one node."""

import hashlib
from dataclasses import dataclass
from importlib import metadata
from importlib.resources import files
from pathlib import Path

from shiftsweep.errors import SweepError, one_line
from shiftsweep.results.store.config import TrainingConfig, TrialConfig
from shiftsweep.results.store.files import write_atomically
from shiftsweep.results.store.places import PathOrUri
from shiftsweep.results.store.records import TrialPlan
from shiftsweep.sweeps.plan.workplace import Workplace
from shiftsweep.version import __version__

# Ray itself refuses a node with another Ray or Python.
_PACKAGES = ("torch", "numpy", "pyarrow", "safetensors")

_PACKAGE_SUFFIXES = (".py", ".yaml", ".json", ".j2", ".css", ".js", ".txt")


@dataclass(frozen=True)
class NodeCheck:
    """`marker` is a file that the driver has just written. `plans` stand for the data, and `configs` for the code."""

    marker: PathOrUri
    run_folder: PathOrUri
    versions: dict[str, str]
    workplace: Workplace
    plans: list[TrialPlan]
    configs: list[TrialConfig]


def describe_versions() -> dict[str, str]:
    code = hashlib.sha256()
    for path in package_files().values():
        code.update(path.read_bytes().replace(b"\r\n", b"\n"))
    found = {"shiftsweep": f"{__version__} ({code.hexdigest()[:8]})"}
    for package in _PACKAGES:
        try:
            # A CPU build on the head goes with a CUDA build on the workers.
            found[package] = metadata.version(package).partition("+")[0]
        except metadata.PackageNotFoundError:
            found[package] = "missing"
    return found


def package_files() -> dict[str, Path]:
    """By their path in the package. In a source checkout its folders are links, which rglob would skip."""
    root, found = Path(str(files("shiftsweep"))), {}
    for entry in root.iterdir():
        for path in entry.rglob("*") if entry.is_dir() else [entry]:
            if path.suffix in _PACKAGE_SUFFIXES and not path.name.startswith("."):
                found[path.relative_to(root).as_posix()] = path
    return dict(sorted(found.items()))


def check_node(check: NodeCheck, name: str, runs_trials: bool) -> list[str]:
    """What is wrong here, a line each."""
    faults = [
        f"has {package} {version}, but the driver has {check.versions[package]}"
        for package, version in describe_versions().items()
        if version != check.versions[package]
    ]
    try:
        check.marker.read_bytes()
        write_atomically(check.run_folder / "store" / "preflight" / name, b"")
    except FileNotFoundError:
        faults.append(f"does not see {check.run_folder}; use a folder that all nodes share, or s3://")
    except OSError as error:
        faults.append(f"cannot read {check.run_folder}: {error.strerror}")
    except SweepError as error:
        faults.append(str(error))
    if runs_trials:
        try:
            _load_inputs(check)
        except Exception as error:
            faults.append(f"cannot load the sweep's data or code: {one_line(error)}")
    return faults


def _load_inputs(check: NodeCheck) -> None:
    """The data stays in the node's cache, so the first trial does not build it again."""
    from shiftsweep.sweeps.executors.on_ray.ray_session import node_folder
    from shiftsweep.sweeps.worker.building import adopt_code, build_splits
    from shiftsweep.sweeps.worker.shared_cache import fetch_shared

    fetch_shared(check.run_folder)
    data_dir = check.workplace.enter()
    for config in check.configs:
        adopt_code(config)
    for plan in check.plans:
        adopt_code(plan.config)
        if isinstance(plan.config, TrainingConfig):  # A ridge search gets its data from the driver.
            build_splits(plan, data_dir, node_folder())
