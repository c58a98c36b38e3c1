"""Small files that would unpack to a great deal are refused before they are unpacked."""

import bz2
import gzip
import lzma
import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from pyarrow import feather

from shiftsweep import InputError, size_limits
from shiftsweep.core.datasets.npz import load_arrays
from shiftsweep.sweeps.data.image_files import decoding
from shiftsweep.sweeps.data.reading import ReadOptions, delimited, read_table

ROWS = 1_000_000


@pytest.fixture(autouse=True)
def _small_limit(monkeypatch):
    monkeypatch.setattr(size_limits, "_HARMLESS_BYTES", 500_000)


def read(name="file"):
    return read_table(Path(name), ["y"], ReadOptions())


def zipped(members):
    with zipfile.ZipFile("file", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def open_document(rows, cells):
    """Blanks fill the rest of each row and of the sheet, as LibreOffice writes them."""
    blanks = '<table:table-cell table:number-columns-repeated="1000"/>'
    zipped(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest:manifest/>",
            "content.xml": '<office:document-content><table:table table:name="s"><table:table-row>'
            '<table:table-cell office:value-type="string"><text:p>y</text:p></table:table-cell></table:table-row>'
            f'<table:table-row table:number-rows-repeated="{rows}"><table:table-cell office:value-type="float" '
            f'office:value="1" table:number-columns-repeated="{cells}"/>{blanks}</table:table-row>'
            f'<table:table-row table:number-rows-repeated="900000">{blanks}</table:table-row>'
            "</table:table></office:document-content>",
        }
    )


def diagonal():
    book = openpyxl.Workbook()
    for number in range(1, 1500):
        book.active.cell(number, number, 1)
    book.save("file")


def one_long_text():
    return pa.table({"y": pa.DictionaryArray.from_arrays(np.zeros(500, np.int8), ["a" * 10_000])})


def zeros():
    return pa.table({"y": np.zeros(ROWS, np.int8)})


PACKED = {
    "gzip": lambda: Path("file").write_bytes(gzip.compress(bytes(ROWS))),
    "zip": lambda: zipped({"xl/worksheets/sheet1.xml": bytes(ROWS)}),
    "diagonal cells": diagonal,
    "shared text": lambda: zipped(
        {
            "xl/sharedStrings.xml": f"<sst><si><t>y</t></si><si><t>{'a' * 10_000}</t></si></sst>",
            "xl/worksheets/sheet1.xml": '<c t="s"><v>1</v></c>' * 500,
        }
    ),
    "repeated rows": lambda: open_document(rows=200_000, cells=1),
    "repeated cells": lambda: open_document(rows=100, cells=10_000),
    "Parquet runs": lambda: pq.write_table(zeros(), "file", write_statistics=False),
    "Parquet text": lambda: pq.write_table(one_long_text(), "file", store_schema=False),
    "Feather": lambda: feather.write_feather(pa.table({"y": np.zeros(200_000)}), "file", compression="zstd"),
    "Feather text": lambda: feather.write_feather(one_long_text(), "file"),
}


@pytest.mark.parametrize("kind", PACKED)
def test_a_table_that_is_all_repeats_is_refused(kind):
    PACKED[kind]()
    with pytest.raises(InputError, match=r"^file: it unpacks to over 200 times its size"):
        read()


def test_a_parquet_column_of_lists_is_never_unpacked():
    pq.write_table(pa.table({"y": [1], "x": pa.ListArray.from_arrays([0, ROWS], np.zeros(ROWS, np.int8))}), "file")
    assert read().cells["x"].nbytes == 0


def test_arrays_of_zeros_are_read_once_they_are_saved_as_the_refusal_says():
    np.savez_compressed("packed.npz", x=np.zeros(ROWS, np.uint8))
    with pytest.raises(InputError, match=r"^packed.npz: it unpacks to over 200 times.*numpy.savez"):
        load_arrays(Path("packed.npz"))
    np.savez("plain.npz", x=np.zeros(ROWS, np.uint8))
    assert load_arrays(Path("plain.npz"))["x"].shape == (ROWS,)


def test_blanks_beyond_an_open_document_table_do_not_count():
    open_document(rows=3, cells=1)
    assert list(read().texts("y")) == ["1", "1", "1"]


def test_a_gzip_file_that_is_measured_first_is_read_whole(monkeypatch):
    monkeypatch.setattr(delimited, "_HELD_WHILE_MEASURING", 1000)
    numbers = [str(number) for number in range(100_000)]
    Path("file").write_bytes(gzip.compress("\n".join(["y", *numbers]).encode(), 1))
    assert list(read().texts("y")) == numbers


@pytest.mark.parametrize(("name", "compress"), [("bzip2", bz2.compress), ("xz", lzma.compress)])
def test_another_compression_is_named(name, compress):
    Path("file").write_bytes(compress(b"x,y\n1,2\n"))
    with pytest.raises(InputError, match=f"compressed with {name}, and only gzip is read"):
        read()


@pytest.mark.parametrize(("width", "height"), [(13_000, 13_000), (1, 10_000_000)])
def test_a_huge_image_is_refused_by_its_header(width, height):
    Image.new("I;16", (1, 1)).save("huge.png")
    content = Path("huge.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    Path("huge.png").write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(InputError, match=rf"^huge.png: .* {width:,} × {height:,} pixels.*scale it down"):
        decoding.decode("huge.png", 8)


def test_only_the_pixels_that_a_decoder_holds_count(monkeypatch):
    monkeypatch.setattr(decoding, "MAX_PIXELS", 200 * 200)
    Image.new("RGB", (400, 400)).save("plain.jpg")
    Image.new("RGB", (400, 400)).save("progressive.jpg", progressive=True)
    Image.new("RGB", (200, 200)).save("copied.webp")
    assert decoding.decode("plain.jpg", 8).shape == (8, 8, 3)
    for name in ("progressive.jpg", "copied.webp"):
        with pytest.raises(InputError, match="scale it down"):
            decoding.decode(name, 8)


@pytest.mark.parametrize("mode", ["I;16", "F", "RGBA", "LA", "P"])
def test_strips_give_the_same_pixels_as_the_whole_image(mode, monkeypatch):
    values = np.random.default_rng(0).integers(0, 256, (20, 20, 4), np.uint8)
    deep = {"I;16": np.uint16, "F": np.float32}
    if mode in deep:
        name, image = "image.tif", Image.fromarray((values[..., 0] * np.arange(1, 21)[:, None]).astype(deep[mode]))
    else:
        name, image = "image.png", Image.fromarray(values).convert(mode)
    image.save(name)
    whole = decoding.decode(name, 20)
    monkeypatch.setattr(decoding, "_STRIP_PIXELS", 3 * 20)
    assert np.array_equal(decoding.decode(name, 20), whole)
