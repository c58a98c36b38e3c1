"""The parameters of rides: safetensors files beside ridges.parquet, one for each task's rides."""

import uuid
import zlib
from collections.abc import Container, Iterable, Mapping
from typing import Any

import pandas as pd
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from shiftsweep.errors import InputError, SweepError
from shiftsweep.names import describe_unknown
from shiftsweep.results.analysis.cells import CellResults
from shiftsweep.results.store.envelope import DamagedError, seal, unseal
from shiftsweep.results.store.files import write_atomically
from shiftsweep.results.store.places import PathOrUri, local_copy
from shiftsweep.results.store.remote.errors import StorageError

Arrays = dict[str, NDArray[Any]]

_DAMAGE = (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError)


class RideFiles:
    """The rides of one search. A file's tensors are named `fingerprint:name`.

    Its header has the facts of each ride, and the checksum of each tensor.
    """

    def __init__(self, run_folder: PathOrUri, search_id: str) -> None:
        self._run_folder = run_folder
        self._folder = f"ridges/{search_id}"
        self.file_of: dict[str, str] = {}
        self.warnings: list[str] = []

    def read_facts(self) -> dict[str, dict[str, Any]]:
        facts: dict[str, dict[str, Any]] = {}
        paths: list[PathOrUri] = list((self._run_folder / self._folder).glob("[!.]*.safetensors"))
        for path in sorted(paths, key=str):
            try:
                found = {ride["fingerprint"]: ride for ride in _read_file(path)[0]}
            except InputError:
                raise
            except _DAMAGE as error:
                if isinstance(error, OSError):  # The storage is at fault, and the file may be sound.
                    raise SweepError(f"cannot read {path}: {error.strerror or error}") from error
                self.warnings.append(f"{path} is cut short or damaged; its rides are taken again")
                path.unlink(missing_ok=True)
                continue
            facts |= found
            self.file_of |= dict.fromkeys(found, f"{self._folder}/{path.name}")
        return facts

    def read_arrays(self, fingerprint: str, names: Iterable[str]) -> Arrays:
        return _read_arrays(self._run_folder / self.file_of[fingerprint], fingerprint, names)

    def write(self, rides: list[tuple[dict[str, Any], Arrays]]) -> None:
        name = f"{self._folder}/{uuid.uuid4().hex[:16]}.safetensors"
        arrays = {f"{facts['fingerprint']}:{key}": value for facts, own in rides for key, value in own.items()}
        checksums = {key: _checksum(array) for key, array in arrays.items()}
        header = {"rides": seal({"rides": [facts for facts, _ in rides], "array_checksums": checksums}).decode()}
        write_atomically(self._run_folder / name, safetensors.numpy.save(arrays, header))
        self.file_of |= {facts["fingerprint"]: name for facts, _ in rides}


def read_solution(
    ridges: pd.DataFrame,
    cells: list[CellResults],
    folders: list[PathOrUri],
    fingerprint: str | None,
    which: Mapping[str, Any],
) -> NDArray[Any]:
    rows = ridges
    if "trial_id" not in which:
        reported = [trial.plan.trial_id for results in cells for trial in results.trials.values()]
        rows = rows[rows["trial_id"].isin(reported)]
    for key, value in which.items():
        if key not in rows:
            raise InputError(describe_unknown("column", key, map(str, rows.columns)))
        rows = rows[rows[key] == value]
    rows = rows[rows["chosen"]] if fingerprint is None else rows[rows["fingerprint"] == fingerprint]
    if len(rows) != 1:
        advice = "narrow it down with method=, seed= or a grid axis" if len(rows) else "`run.ridges` lists the rides"
        raise InputError(f"{len(rows)} rides match {fingerprint or 'the chosen solution'}; {advice}")
    ride = rows.iloc[0]
    path = next(
        (folder / ride["file"] for folder in folders if (folder / ride["file"]).exists()), folders[0] / ride["file"]
    )
    return _read_arrays(path, ride["fingerprint"], ["solution"])["solution"]


def load_into(model: Any, solution: NDArray[Any]) -> None:
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if (size := sum(parameter.numel() for parameter in parameters)) != len(solution):
        raise InputError(f"the solution has {len(solution):,} parameters, but the model has {size:,} trainable ones")
    start = 0
    for parameter in parameters:
        part = solution[start : start + parameter.numel()]
        parameter.data.copy_(parameter.new_tensor(part).view(parameter.shape))
        start += parameter.numel()


def _read_arrays(path: PathOrUri, fingerprint: str, names: Iterable[str]) -> Arrays:
    keys = {f"{fingerprint}:{name}": name for name in names}
    try:
        return {keys[key]: array for key, array in _read_file(path, keys)[1].items()}
    except (InputError, StorageError):
        raise
    except _DAMAGE as error:
        raise InputError(f"{path}: missing or damaged ({error})") from error


def _read_file(path: PathOrUri, wanted: Container[str] | None = None) -> tuple[list[dict[str, Any]], Arrays]:
    """The facts of its rides, and all its arrays or the `wanted` ones."""
    with local_copy(path) as copy, safetensors.safe_open(copy, "np") as file:
        header = unseal(file.metadata()["rides"].encode(), "rides", dict, path)
        checksums = header["array_checksums"]
        arrays = {key: file.get_tensor(key) for key in {*checksums, *file.keys()} if wanted is None or key in wanted}
    if any(_checksum(array) != checksums[key] for key, array in arrays.items() if key in checksums):
        raise DamagedError("a checksum does not match")
    return header["rides"], arrays


def _checksum(array: NDArray[Any]) -> int:
    return zlib.crc32(array.tobytes(), zlib.crc32(f"{array.dtype} {array.shape}".encode()))
