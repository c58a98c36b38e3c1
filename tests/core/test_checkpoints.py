"""What becomes of a checkpoint that a trial cannot continue from."""

import shutil
from pathlib import Path

import pytest
from harness import tiny, train_here

from shiftsweep.core.serialization import pack, unpack

SPEC = tiny(methods=["sparse_irm"], seeds=1, checkpoints={"share_warmups": False})


@pytest.fixture
def checkpoint():
    """Of a trial that has no result."""
    train_here(SPEC, "run")
    shutil.rmtree("run/store/results")
    (path,) = Path("run/store/checkpoints").glob("*/*.ckpt")
    return path


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 9}, "the checkpoint is in format 9, but this shiftsweep reads up to 2; upgrade it"),
        ({"learner": {"state": {}}}, "the checkpoint is of another method: it has no state['sparse.mask']"),
    ],
)
def test_an_intact_one_is_kept_and_named_in_one_line(checkpoint, change, cause):
    checkpoint.write_bytes(content := pack(unpack(checkpoint.read_bytes()) | change))
    (record,) = train_here(SPEC, "run")[0].contents.records.values()
    assert record.status == "failed"
    assert record.error.endswith(f"{checkpoint}: {cause}")
    assert checkpoint.read_bytes() == content


@pytest.mark.parametrize("place", [17, 30, -1], ids=["first line", "checksum", "tensors"])
def test_a_flipped_bit_is_damage_wherever_it_is(checkpoint, place):
    content = bytearray(checkpoint.read_bytes())
    content[place] ^= 2
    checkpoint.write_bytes(content)
    (record,) = train_here(SPEC, "run")[0].contents.records.values()
    assert (record.status, record.resumed_from) == ("done", 0)
