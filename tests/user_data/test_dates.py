"""What a model makes of dates beyond its training rows."""

import numpy as np
import pandas as pd
import pytest
import torch

from shiftsweep.sweeps.data.columns import Column
from shiftsweep.sweeps.data.table import Table
from shiftsweep.sweeps.deploy.onnx_graph import encode

START = 19_358  # 2023-01-01


def date_encoder(effect, span, seed=0, classes=False, **options):
    """`effect` is a function of the days since the start, and of another column."""
    rng = np.random.default_rng(seed)
    days, x = rng.integers(span, size=900), rng.normal(size=900)
    y = 3 * x + effect(days, x) + rng.normal(size=900)
    frame = pd.DataFrame({"day": (START + days).astype("datetime64[D]"), "x": x, "y": y > y.mean() if classes else y})
    frame.to_csv(name := f"rows-{seed}.csv", index=False)
    return Table(files=name, target="y", **options).prepare(0, None).preprocessing.codings[0]


def trend_of(encoder):
    is_held = encoder.limits and encoder.limits[1] < START + 1000
    return "none" if not encoder.factor[0] else "held" if is_held else "goes on"


@pytest.mark.parametrize(
    ("effect", "span", "expected"),
    [
        (lambda days, x: 0, 200, "none"),
        (lambda days, x: 0, 1000, "none"),
        (lambda days, x: 2 * np.sin(days * 2 * np.pi / 365), 365, "none"),
        (lambda days, x: 3 * (days % 365 > 334), 730, "none"),
        (lambda days, x: days / 100, 200, "goes on"),
        (lambda days, x: days / 100 + np.sin(days * 2 * np.pi / 365), 365, "goes on"),
        (lambda days, x: 2 * (days > 100), 200, "held"),
        (lambda days, x: np.minimum(days, 400) / 100, 1000, "held"),
        (lambda days, x: np.sin(days / 10), 200, "held"),
        (lambda days, x: x * (days - 100) / 100, 200, "held"),
    ],
)
def test_only_a_steady_trend_goes_on(effect, span, expected):
    assert trend_of(date_encoder(effect, span)) == expected


def test_the_trend_of_classes():
    assert trend_of(date_encoder(lambda days, x: days / 30, 200, classes=True)) == "goes on"
    assert trend_of(date_encoder(lambda days, x: 0, 200, seed=1, classes=True)) == "none"


def test_later_rows_are_encoded_as_the_last_weeks_in_onnx_too():
    encoder = date_encoder(lambda days, x: 2 * (days > 100), 200)
    days = np.array([START + 199.0, START + 199.5 + 7 * 30, START + 50, START - 30, np.nan])
    found = encoder.encode(Column("day", "date", days))
    assert found[1] == pytest.approx(found[0])
    assert found[3, 0] < found[2, 0] < found[0, 0]
    assert encode(encoder, torch.from_numpy(days)).numpy() == pytest.approx(found)


def test_the_plain_encoding_keeps_everything():
    encoder = date_encoder(lambda days, x: 0, 200, date_encoding="plain")
    assert (trend_of(encoder), all(encoder.factor[:5])) == ("goes on", True)


def test_zones_count_only_if_every_time_has_one():
    for name, zone in (("a.csv", "+05:30"), ("b.csv", "-0330"), ("c.csv", "")):
        pd.DataFrame({"at": [f"2023-01-01 12:00{zone}"] * 4, "y": [0, 1] * 2}).to_csv(name, index=False)
    zoned, mixed = (Table(files=("a.csv", other), target="y").load(None) for other in ("b.csv", "c.csv"))
    assert 24 * (np.unique(zoned.columns["at"].values) - START) == pytest.approx([6.5, 15.5])
    assert (sorted(zoned.conventions.zones["at"]), mixed.conventions.zones) == ([-3.5, 5.5], {"at": []})
    assert set(mixed.columns["at"].values) == {START + 0.5}
