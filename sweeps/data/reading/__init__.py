"""Tables as people save them. Whatever could be read in two ways is named, with the option that settles it."""

import re
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path

from shiftsweep.errors import InputError
from shiftsweep.size_limits import check_expansion
from shiftsweep.sweeps.data.reading.delimited import read_delimited
from shiftsweep.sweeps.data.reading.options import Conventions, ReadOptions
from shiftsweep.sweeps.data.reading.problems import Problems
from shiftsweep.sweeps.data.reading.raw_table import MAX_BYTES, RawTable
from shiftsweep.sweeps.data.reading.statistics_files import find_package, read_statistics_file
from shiftsweep.sweeps.data.reading.typed_files import read_feather, read_npz, read_parquet
from shiftsweep.sweeps.data.reading.workbooks import read_workbook

__all__ = ["Conventions", "Problems", "RawTable", "ReadOptions", "read_table"]

_OTHER_COMPRESSIONS = {"bzip2": rb"BZh\d1AY&SY", "xz": rb"\xfd7zXZ\x00", "Zstandard": rb"\x28\xb5\x2f\xfd"}


def read_table(
    path: Path,
    wanted: Collection[str],
    options: ReadOptions,
    problems: Problems | None = None,
    usual: Conventions | None = None,
) -> RawTable:
    """`wanted` are columns that the header should name, which is how it is told from a title.

    With `problems`, faulty rows are noted there and left out, so that the caller can look for further faults.
    """
    try:
        table = _read(path, wanted, options, usual or Conventions())
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: cannot be read ({getattr(error, 'strerror', None) or error})") from error
    found = problems or Problems()
    found.add(*table.faults)
    if problems is None:
        found.check()
    return table


def _read(path: Path, wanted: Collection[str], options: ReadOptions, usual: Conventions) -> RawTable:
    """The first bytes say what kind of file it is, since many a `.xls` is text."""
    with path.open("rb") as file:
        start = file.read(32)
    size, is_zip = path.stat().st_size, start.startswith(b"PK\x03\x04")
    if is_zip:
        with zipfile.ZipFile(path) as archive:
            size, members = sum(item.file_size for item in archive.infolist()), archive.namelist()
    if size > MAX_BYTES:
        raise InputError(f"{path}: a table may have at most {MAX_BYTES:,} bytes")
    check_expansion(path, size)
    for name, mark in _OTHER_COMPRESSIONS.items():
        if re.match(mark, start):
            raise InputError(f"{path}: it is compressed with {name}, and only gzip is read; unpack it")
    if start.startswith(b"PAR1"):
        return read_parquet(path)
    if start.startswith((b"ARROW1\0\0", b"FEA1\0")):
        return read_feather(path, is_first_version=start.startswith(b"FEA1"))
    if package := find_package(start):
        return read_statistics_file(path, package, options.encoding)
    if is_zip and all(name.endswith(".npy") for name in members):
        return read_npz(path, wanted)
    if is_zip or start.startswith(b"\xd0\xcf\x11\xe0"):
        return read_workbook(path, wanted, options, usual.sheet)
    return read_delimited(path, wanted, options, usual)
