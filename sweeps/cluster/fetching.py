"""Copying a run folder to this machine: straight from its storage, or else through the cluster."""

import base64
import json
import tempfile
import time
import uuid
import zipfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from shiftsweep.errors import InputError, SweepError
from shiftsweep.results.report.reporting import write_outputs
from shiftsweep.results.report.run import Run, load
from shiftsweep.results.store.files import write_atomically
from shiftsweep.results.store.places import PathOrUri, RemotePath, files_under, locate
from shiftsweep.results.store.run_folder import claim
from shiftsweep.results.store.store import Store
from shiftsweep.sweeps.cluster.bulletins import split_log
from shiftsweep.sweeps.cluster.client import POLL_SECONDS, find_job, list_jobs, read_job, start_job
from shiftsweep.sweeps.cluster.connection import Client, connect
from shiftsweep.sweeps.cluster.job import Job
from shiftsweep.sweeps.cluster.packing import is_fetched
from shiftsweep.sweeps.cluster.shipping import ORDER_FILE, copy_package

# Names the storage that a folder was fetched from.
_ORIGIN = "store/fetched-from"


def fetch(
    job: str | None = None, out: str | Path | None = None, *, address: str | None = None, checkpoints: bool = False
) -> Run:
    """Copy a job's run to this machine, and return it. The report is rebuilt here.

    `job` may also be a shared folder, or a URI, which needs no cluster.
    """
    if job and isinstance(source := locate(job), RemotePath):
        if not Store(source).exists():
            raise InputError(f"{source}: is not a run folder")
        return _store(_read_directly(source, checkpoints), source, out)
    with connect(address) as client:
        if job and job.startswith("/"):  # A shared folder outlives the cluster's list of jobs.
            return _store(_read_through(client, Path(job), checkpoints), Path(job), out)
        found = _with_results(client, job)
        if not found.folder or not found.trials:
            raise InputError(f"{found.id} has no results yet: it is {found.state}")
        source = locate(found.folder)
        # A path could name another folder on this machine, so only remote storage is read from here.
        if isinstance(source, RemotePath) and _is_readable(source):
            return _store(_read_directly(source, checkpoints), source, out)
        return _store(_read_through(client, source, checkpoints), source, out)


def _with_results(client: Client, job: str | None) -> Job:
    """A later job that was refused must not hide the results of an earlier one."""
    found = read_job(client, find_job(client, job))[0]
    if found.trials or job == found.id:
        return found
    earlier = [item.submission_id for item in reversed(list_jobs(client)) if item.metadata["shiftsweep"] == found.name]
    return next((other for job_id in earlier if (other := read_job(client, job_id)[0]).trials), found)


def _is_readable(source: RemotePath) -> bool:
    with suppress(InputError):
        return Store(source).exists()
    return False


def _store(files: Iterable[tuple[str, bytes]], source: PathOrUri, out: str | Path | None) -> Run:
    target = Path("runs") / source.name if out is None else locate(out)
    if not isinstance(target, Path):
        raise InputError(f"--out {target}: must be a folder on this machine")
    origin = target / _ORIGIN
    if Store(target).exists() and not (origin.is_file() and origin.read_text() == str(source)):
        raise InputError(f"{target}: holds another run; choose another --out")
    with claim(target):
        # The source may have another plan by now.
        stale = set((target / "store/attachments").glob("*.json"))
        write_atomically(origin, str(source))
        for name, content in files:
            if (target / name).resolve().is_relative_to(target.resolve()):
                write_atomically(target / name, content)
                stale.discard(target / name)
        for path in stale:
            path.unlink()
        fetched = load(target)
        write_outputs(fetched)
    return fetched


def _read_directly(source: RemotePath, checkpoints: bool) -> Iterator[tuple[str, bytes]]:
    def read(name: str) -> list[tuple[str, bytes]]:
        with suppress(FileNotFoundError):  # A live run replaces its checkpoints.
            return [(name, (source / name).read_bytes())]
        return []

    try:
        names = [name for name in files_under(source) if is_fetched(name, checkpoints)]
        with ThreadPoolExecutor(16) as pool:
            for start in range(0, len(names), 64):
                yield from (file for found in pool.map(read, names[start : start + 64]) for file in found)
    except OSError as error:
        raise InputError(f"{source}: cannot be read ({error.strerror})") from error


def _read_through(client: Client, source: PathOrUri, checkpoints: bool) -> Iterator[tuple[str, bytes]]:
    """The dashboard serves only logs, so a small job writes the folder among them, as text."""
    job_id = f"shiftsweep-fetch-{uuid.uuid4().hex[:8]}"
    with tempfile.TemporaryDirectory() as scratch:
        copy_package(Path(scratch))
        (Path(scratch) / ORDER_FILE).write_text(json.dumps({"folder": str(source), "checkpoints": checkpoints}))
        start_job(client, "packing", scratch, job_id, {})
    try:
        while not (facts := split_log(client.get_job_logs(job_id))[1]):
            if client.get_job_status(job_id).is_terminal() and not split_log(client.get_job_logs(job_id))[1]:
                raise SweepError(f"the cluster could not pack {source}; see `ray job logs {job_id}`")
            time.sleep(POLL_SECONDS)
        if "error" in facts:
            raise InputError(facts["error"])
        with tempfile.TemporaryFile() as text, tempfile.TemporaryFile() as packed:
            text.writelines(client.stream_log_file(facts["node"], facts["file"]))
            text.seek(0)
            base64.decode(text, packed)
            with zipfile.ZipFile(packed) as archive:
                yield from ((name, archive.read(name)) for name in archive.namelist())
    except (zipfile.BadZipFile, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise SweepError(f"the copy of {source} was cut short; fetch it again") from error
    finally:
        client.stop_job(job_id)
