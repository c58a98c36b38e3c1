"""Making this process like a worker of a run, to build one of its trials again."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from shiftsweep.core.datasets.paths import resolve_data_dir
from shiftsweep.results.store.places import Place
from shiftsweep.results.store.records import TrialPlan
from shiftsweep.search_spaces.source import SpecSource
from shiftsweep.sweeps.plan.locating import find_workplace


@contextmanager
def as_a_worker(run_folder: Place, plan: TrialPlan, data_dir: str | Path | None) -> Iterator[Path]:
    """Gives the data's folder. The user's modules can be imported, and may change torch's default dtype."""
    threads, dtype = torch.get_num_threads(), torch.get_default_dtype()
    spec_path = (run_folder / "spec.yaml").absolute() if isinstance(run_folder, Path) else None
    section = "data" if plan.config.data else "problem"
    source = SpecSource("spec", str(run_folder), {section: plan.config.source.as_section()}, spec_path)
    folder = find_workplace(source, resolve_data_dir(data_dir)).enter()
    try:
        torch.set_num_threads(1)  # So that the same steps give the same weights.
        yield folder
    finally:
        torch.set_num_threads(threads)
        torch.set_default_dtype(dtype)
