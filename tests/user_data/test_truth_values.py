"""Truth values that the training files write in different ways."""

import pandas as pd
import pytest

from shiftsweep.sweeps.data.reading.spellings import truths_among
from shiftsweep.sweeps.data.table import Table


def test_each_file_may_write_them_in_its_own_way():
    ways = {"a.csv": ["No", "Yes"], "b.csv": [0, 1], "c.csv": ["f", "t"], "d.parquet": [False, True]}
    for name, words in ways.items():
        rows = pd.DataFrame({"member": [*words, None, words[1]], "sign": [*"TNFT"], "y": words * 2})
        rows.to_parquet(name) if name.endswith("parquet") else rows.to_csv(name, index=False)
    found = Table(files=tuple(ways), target="y").load(None)
    assert list(found.columns["member"].values) == [0, 1, -1, 1] * 4
    assert (list(found.target.code(found.labels)), len(found.columns["sign"].levels)) == ([0, 1] * 8, 3)
    assert len(Table(files=("a.csv", "c.csv"), target="y", merge_spellings=False).load(None).target.classes) == 4


@pytest.mark.parametrize(
    ("levels", "expected"),
    [("Y N", ("n", "y")), ("Yes No Unsure", ("no", "yes")), ("F M", None), ("N S", None), ("0 1 2", None)],
)
def test_a_letter_is_a_truth_value_only_beside_its_opposite(levels, expected):
    assert truths_among(levels.split()) == expected
