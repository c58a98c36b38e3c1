"""fsspec's filesystems for Arrow. Arrow's own adapter takes a failed request for a missing file or an empty folder."""

from contextlib import suppress
from typing import Any

import fsspec
import pyarrow as pa
from pyarrow import fs


def open_fsspec(uri: str) -> tuple[Any, str]:
    """As `FileSystem.from_uri`. Listings are not cached, since other processes write to the same folders."""
    filesystem, path = fsspec.url_to_fs(uri, skip_instance_cache=True)
    filesystem.dircache.use_listings_cache = False
    return fs.PyFileSystem(_StrictHandler(filesystem)), path


class _StrictHandler(fs.FSSpecHandler):  # type: ignore[misc]
    """It avoids `exists`, `isfile`, `isdir` and `find`, which swallow errors."""

    def get_file_info_selector(self, selector: Any) -> list[Any]:
        found, folders = [], [selector.base_dir]
        while folders:
            folder = folders.pop()
            with suppress(FileNotFoundError):
                for entry in self.fs.ls(folder, detail=True):
                    if entry["name"].strip("/") == folder.strip("/"):
                        continue
                    path = f"{folder}/{entry['name'].rstrip('/').rpartition('/')[2]}"
                    if entry["type"] != "directory":
                        found.append(fs.FileInfo(path, fs.FileType.File))
                    elif selector.recursive:
                        folders.append(path)
        return found

    def open_input_stream(self, path: str) -> Any:
        return pa.BufferReader(self.fs.cat_file(path))

    def create_dir(self, path: str, recursive: bool) -> None:
        self.fs.makedirs(path, exist_ok=True)

    def delete_file(self, path: str) -> None:
        self.fs.rm_file(path)

    def move(self, src: str, dest: str) -> None:
        with suppress(FileExistsError):
            self.fs.mv(src, dest)
        # Some will not rename onto a file, and not all of those say so.
        if self.get_file_info([src])[0].is_file:
            self.fs.rm_file(dest)
            self.fs.mv(src, dest)
