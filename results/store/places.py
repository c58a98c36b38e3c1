"""Where a run folder is: a local or NFS path, or remote storage through `pyarrow.fs`."""

import errno
import fnmatch
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TypeVar
from urllib.parse import unquote, urlsplit

from shiftsweep.errors import InputError
from shiftsweep.results.store.remote.errors import as_storage_error
from shiftsweep.results.store.remote.filesystems import PARTIAL_SUFFIX, Filesystem, connect
from shiftsweep.results.store.remote.outages import with_patience

Result = TypeVar("Result")

# Their URIs always name a bucket or an account.
_BUCKET_SCHEMES = ("s3", "gs", "gcs", "abfs", "abfss")
# Where NAME@ is a container or a user. Elsewhere it may be a token.
_NAMES = dict.fromkeys(("abfs", "abfss", "hdfs", "viewfs", "sftp", "ssh"), r"([\w.-]+@)?")
_NAMES |= dict.fromkeys(("gs", "gcs"), "(anonymous@)?")


@dataclass(frozen=True, order=True)
class RemotePath:
    """The part of `Path`'s interface that a run folder needs. It holds no credential, so it can travel.

    `root` is SCHEME://AUTHORITY. Any fault but a missing file raises `StorageError`. universal-pathlib cannot stand in
    for it: in an outage its files count as missing, and an interrupted write to S3 publishes half a file.
    """

    root: str
    key: str

    def __str__(self) -> str:
        return f"{self.root}/{self.key}" if self.key else self.root

    def __truediv__(self, name: str) -> "RemotePath":
        return RemotePath(self.root, f"{self.key}/{name}" if self.key else name)

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    def absolute(self) -> "RemotePath":
        return self

    resolve = absolute

    def exists(self) -> bool:
        return self._ask("read", lambda storage: storage.kind(self.key)) != "missing"

    def is_file(self) -> bool:
        return self._ask("read", lambda storage: storage.kind(self.key)) == "file"

    def read_bytes(self) -> bytes:
        return self._ask("read", lambda storage: storage.read(self.key), may_be_missing=True)

    def glob(self, pattern: str) -> list["RemotePath"]:
        """Files only."""
        return [self / name for name in self._files(recursive=False) if fnmatch.fnmatchcase(name, pattern)]

    def unlink(self, missing_ok: bool = True) -> None:
        self._ask("delete", lambda storage: storage.delete(self.key))

    def upload(self, content: BinaryIO) -> None:
        """All of `content`, from its start. The file appears whole or not at all."""
        self._ask("write", lambda storage: storage.write(self.key, content))

    def remove_partial_files(self) -> None:
        """Clear what killed writers left in this folder and below it."""
        if self._ask("read", lambda storage: storage.leaves_partial_files):
            for path in files_under(self).values():
                if re.fullmatch(rf"\.[0-9a-f]{{32}}{re.escape(PARTIAL_SUFFIX)}", path.name):
                    path.unlink()

    def _files(self, recursive: bool) -> list[str]:
        return self._ask("list", lambda storage: storage.files(self.key, recursive))

    def _ask(self, verb: str, operation: Callable[[Filesystem], Result], may_be_missing: bool = False) -> Result:
        def attempt() -> Result:
            storage = None
            try:
                storage = connect(self.root)
                return storage.run(operation)
            except Exception as error:  # The clients share no base class.
                # While connecting, the missing file is the client's own, such as its key.
                if may_be_missing and storage and isinstance(error, FileNotFoundError):
                    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self)) from None
                raise as_storage_error(error, f"{verb} {self}") from None

        return with_patience(attempt)


PathOrUri = Path | RemotePath


def locate(place: str | os.PathLike[str] | RemotePath) -> PathOrUri:
    if isinstance(place, RemotePath):
        return place
    text = os.fspath(place)
    if not (match := re.match(r"(?is)([a-z][a-z0-9+]+):(//?)(.*)", text)):
        return Path(text).expanduser()
    scheme, slashes, rest = match[1].lower(), match[2], match[3]
    if scheme in _BUCKET_SCHEMES:  # A URI that has been through `Path` has lost a slash.
        return _parse(scheme, rest.lstrip("/"))
    if slashes == "//":
        return Path(unquote(urlsplit(text).path)) if scheme == "file" else _parse(scheme, rest)
    if scheme in ("hdfs", "viewfs") or scheme.startswith("fsspec+"):
        raise InputError(f"write {scheme}://HOST/FOLDER or {scheme}:///FOLDER, and in Python give it as a string")
    return Path(text)


def _parse(scheme: str, rest: str) -> RemotePath:
    authority, _, path = rest.partition("/")
    parts = [part for part in path.split("/") if part]
    name = _NAMES.get(scheme.removeprefix("fsspec+"), "")
    port = "" if scheme in ("s3", "gs", "gcs") else r"(:\d+)?"
    is_place = re.fullmatch(rf"{name}[\w.-]+{port}", authority) if authority else parts
    # A password with a slash in it can look like a port and a path, and fsspec chains further URIs with `::`.
    may_hold_secret = "?" in rest or (":" in authority and "@" in path) or ("+" in scheme and "::" in rest)
    if not is_place or may_hold_secret or {".", ".."} & {authority, *parts}:
        # The URI is not quoted, for the same reason.
        if scheme == "s3":
            raise InputError(
                "write s3://BUCKET/FOLDER and no more; keys and the endpoint come from the AWS_* variables"
            )
        raise InputError(
            f"write {scheme}://PLACE/FOLDER and no more; credentials and options come from the environment"
        )
    return RemotePath(f"{scheme}://{authority}", "/".join(parts))


def files_under(folder: PathOrUri) -> dict[str, PathOrUri]:
    """Every file, by its path from `folder`."""
    if isinstance(folder, RemotePath):
        return {name: folder / name for name in folder._files(recursive=True)}
    return {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}


def remove_folder(folder: PathOrUri) -> None:
    if isinstance(folder, Path):
        shutil.rmtree(folder, ignore_errors=True)
        return
    with suppress(OSError):
        folder._ask("delete", lambda storage: storage.delete_folder(folder.key), may_be_missing=True)


@contextmanager
def local_copy(place: PathOrUri) -> Iterator[Path]:
    if isinstance(place, Path):
        yield place
        return
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch) / "copy"
        copy.write_bytes(place.read_bytes())
        yield copy
