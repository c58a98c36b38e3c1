"""The name by which the commands know a submitted sweep."""

import re

from shiftsweep.results.store.config import content_id
from shiftsweep.results.store.places import Place
from shiftsweep.search_spaces.source import SpecSource
from shiftsweep.sweeps.plan.locating import run_folder_of


def sweep_name(source: SpecSource, folder: Place | None) -> str:
    """Unless `folder` is given it also names the folder, so different sweeps must not share one."""
    spec_folder = run_folder_of(source)
    given = folder.name if folder else spec_folder.resolve().name if spec_folder else source.name
    name = re.sub(r"[^A-Za-z0-9_.-]+", "-", given).strip("-.")[:80] or "sweep"
    return name if given.isascii() or folder else f"{name}-{content_id(given)[:6]}"
