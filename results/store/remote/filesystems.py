"""The few operations that a run folder needs, made to behave alike on every filesystem of `pyarrow.fs`."""

import os
import shutil
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import cache, partial
from typing import Any, BinaryIO, Literal, TypeVar

Result = TypeVar("Result")

PARTIAL_SUFFIX = ".partial"

_CHUNK_BYTES = 2**23
_READ_TRIES = 3
# Filesystems differ in how much of a URI is their path, so each is asked about a file of this name.
_ANY_NAME = "file"


class Filesystem:
    """One with real folders, in which a file can be seen while it is written. Paths count from `prefix`."""

    leaves_partial_files = True

    def __init__(self, arrow: Any, prefix: str) -> None:
        self._arrow = arrow
        self._prefix = prefix

    def run(self, operation: Callable[["Filesystem"], Result]) -> Result:
        return operation(self)

    def kind(self, path: str) -> Literal["file", "folder", "missing"]:
        info = self._arrow.get_file_info(self._full(path))
        return "file" if info.is_file else "missing" if info.type.name == "NotFound" else "folder"

    def files(self, folder: str, recursive: bool) -> list[str]:
        """By their paths from `folder`."""
        from pyarrow import fs

        base = self._full(folder)
        found = self._arrow.get_file_info(fs.FileSelector(base, allow_not_found=True, recursive=recursive))
        return [info.path.removeprefix(base).lstrip("/") for info in found if info.is_file]

    def read(self, path: str) -> bytes:
        # A file that is replaced while it is read can seem to be missing.
        for _ in range(_READ_TRIES):
            with suppress(FileNotFoundError):
                return self._download(path)
            if self.kind(path) != "file":
                raise FileNotFoundError(path)
        raise ConnectionError("the file is listed, but cannot be opened")

    def write(self, path: str, content: BinaryIO) -> None:
        folder = self._full(path).rpartition("/")[0]
        unfinished = f"{folder}/.{uuid.uuid4().hex}{PARTIAL_SUFFIX}"
        self._make_folder(folder)
        try:
            self._upload(unfinished, content)
            self._rename(unfinished, self._full(path))
        except BaseException:
            with suppress(Exception):
                self._arrow.delete_file(unfinished)
            raise

    def delete(self, path: str) -> None:
        try:
            self._arrow.delete_file(self._full(path))
        except FileNotFoundError:
            pass
        except OSError:
            if self.kind(path) != "missing":  # Not every client has an error of its own for that.
                raise

    def delete_folder(self, folder: str) -> None:
        self._arrow.delete_dir(self._full(folder))

    def _full(self, path: str) -> str:
        return self._prefix + path if path else self._prefix.removesuffix("/") or self._prefix

    def _download(self, path: str) -> bytes:
        with self._arrow.open_input_stream(self._full(path), compression=None) as stream:
            return bytes(stream.read())

    def _upload(self, full_path: str, content: BinaryIO) -> None:
        content.seek(0)
        with self._arrow.open_output_stream(full_path, compression=None) as stream:
            shutil.copyfileobj(content, stream, _CHUNK_BYTES)

    def _make_folder(self, full_path: str) -> None:
        self._arrow.create_dir(full_path)

    def _rename(self, source: str, target: str) -> None:
        self._arrow.move(source, target)


class _ObjectStore(Filesystem):
    """S3 and Google Cloud Storage. An object appears whole when its stream is closed, and folders are only prefixes."""

    leaves_partial_files = False

    def write(self, path: str, content: BinaryIO) -> None:
        # Ctrl-C would close the stream and so publish half an object, but it reaches only the main thread.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(self._upload, self._full(path), content).result()

    def delete_folder(self, folder: str) -> None:
        for name in self.files(folder, recursive=True):
            self.delete(f"{folder}/{name}")


class _S3(_ObjectStore):
    def read(self, path: str) -> bytes:
        try:
            return self._download(path)
        except OSError as error:
            if "AWS Error NO_SUCH_KEY" in str(error):  # Deleted after it was opened.
                raise FileNotFoundError(path) from None
            raise


class _Azure(Filesystem):
    """Opening a blob to write empties it, so it is written under another name too."""

    def _make_folder(self, full_path: str) -> None:
        """A blob brings its folders with it, and `create_dir` would create a misspelt container."""

    def _rename(self, source: str, target: str) -> None:
        """Only accounts with a hierarchical namespace can rename, but all can copy on the server."""
        self._arrow.copy_file(source, target)
        with suppress(OSError):
            self._arrow.delete_file(source)


class _Hadoop(Filesystem):
    """Arrow reports any failed look-up on HDFS as a missing file, and a failed listing as an empty one."""

    def kind(self, path: str) -> Literal["file", "folder", "missing"]:
        if (found := super().kind(path)) != "missing":
            return found
        self._check_reachable()
        return super().kind(path)

    def files(self, folder: str, recursive: bool) -> list[str]:
        if found := super().files(folder, recursive):
            return found
        self._check_reachable()
        return super().files(folder, recursive)

    def _check_reachable(self) -> None:
        if self._arrow.get_file_info("/").type.name == "NotFound":
            raise ConnectionError("the name node does not answer")


class _Fsspec(Filesystem):
    """Many of these, such as SFTP's, hold one connection that threads cannot share and that never mends itself."""

    def __init__(self, uri: str) -> None:
        from shiftsweep.results.store.remote.fsspec_handler import open_fsspec

        self._open = partial(open_fsspec, uri)
        arrow, path = self._open()
        super().__init__(arrow, path.removesuffix(_ANY_NAME))
        self._turn = nullcontext() if arrow.handler.fs.async_impl else threading.Lock()
        self._has_failed = False

    def run(self, operation: Callable[[Filesystem], Result]) -> Result:
        with self._turn:
            if self._has_failed:
                self._arrow, self._has_failed = self._open()[0], False
            try:
                return operation(self)
            except BaseException as error:
                self._has_failed = not isinstance(error, FileNotFoundError)
                raise


def connect(root: str) -> Filesystem:
    """`root` is SCHEME://AUTHORITY. Each client finds its own credentials, in this machine's environment."""
    return _connect(root, os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"))


@cache
def _connect(root: str, s3_endpoint: str | None) -> Filesystem:
    scheme, _, authority = root.partition("://")
    if scheme == "s3":
        return _S3(_open_s3(authority, s3_endpoint), f"{authority}/")
    uri = f"{root}/{_ANY_NAME}"
    if scheme == "hf" or scheme.startswith("fsspec+"):
        return _Fsspec(uri.removeprefix("fsspec+"))
    arrow, path = _open_uri(scheme, uri)
    kinds = {"gcs": _ObjectStore, "abfs": _Azure, "hdfs": _Hadoop}
    return kinds.get(arrow.type_name, Filesystem)(arrow, path.removesuffix(_ANY_NAME))


def _open_s3(bucket: str, endpoint: str | None) -> Any:
    from pyarrow import fs

    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    return fs.S3FileSystem(
        endpoint_override=endpoint,
        region=(region or "us-east-1") if endpoint else fs.resolve_s3_region(bucket),
        connect_timeout=5,
        request_timeout=20,
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=3),
    )


def _open_uri(scheme: str, uri: str) -> tuple[Any, str]:
    from pyarrow import ArrowInvalid, fs

    try:
        # Left alone, Google's client retries for a quarter of an hour.
        arrow, path = fs.FileSystem.from_uri(f"{uri}?retry_limit_seconds=5" if scheme in ("gs", "gcs") else uri)
    except ArrowInvalid as error:
        if "Unrecognized filesystem" not in str(error):
            raise
        raise ValueError(
            f"{scheme}:// is not a kind of storage that PyArrow knows; "
            "use a path, s3://, gs://, abfs://, hdfs:// or fsspec+PROTOCOL://"
        ) from None
    return arrow, path
