"""Handing cached backbones and features to a cluster's workers, through the run folder that all nodes share."""

from collections.abc import Iterable
from pathlib import Path

from shiftsweep.core.datasets.paths import cache_dir
from shiftsweep.core.models.backbone_weights import is_cached
from shiftsweep.errors import SweepError
from shiftsweep.results.store.config import TrialConfig
from shiftsweep.results.store.files import write_atomically
from shiftsweep.results.store.places import PathOrUri, files_under


def backbone_digests(config: TrialConfig) -> list[str]:
    return [digest for part in config.sections.values() if (digest := part.settings.get("backbone_digest"))]


def share(run_folder: PathOrUri, files: Iterable[Path]) -> None:
    """`files` are in this machine's cache. A worker can extract damaged features again, but may reach no backbone."""
    shared = _shared_files(run_folder)
    for path in files:
        name = path.relative_to(cache_dir()).as_posix()
        if name not in shared or (_is_backbone(path) and shared[name].read_bytes() != path.read_bytes()):
            write_atomically(run_folder / "cache" / name, path.read_bytes())


def fetch_shared(run_folder: PathOrUri) -> None:
    for name, place in _shared_files(run_folder).items():
        path = cache_dir() / name
        if not (is_cached(path.stem) if _is_backbone(path) else path.exists()):
            write_atomically(path, place.read_bytes())


def _is_backbone(path: Path) -> bool:
    return path.parent.name == "backbones"


def _shared_files(run_folder: PathOrUri) -> dict[str, PathOrUri]:
    try:
        found = files_under(run_folder / "cache")
    except OSError as error:
        raise SweepError(f"cannot read {run_folder / 'cache'}: {error.strerror}") from error
    return {name: place for name, place in found.items() if name.endswith(".safetensors") and ".." not in name}
