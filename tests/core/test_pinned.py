"""Curves and checkpoints as earlier releases made them. Never regenerate the fixtures."""

import json

import pinned
import pytest

CURVES = {
    case: curves for path in pinned.FOLDER.glob("curves*.json") for case, curves in json.loads(path.read_text()).items()
}


def assert_pinned(trial, case):
    assert pinned.curves(trial) == {key: pytest.approx(values, rel=1e-5) for key, values in CURVES[case].items()}


@pytest.mark.parametrize("case", pinned.CASES)
def test_a_method_keeps_its_curves(case):
    with pinned.in_float64():
        assert_pinned(pinned.new_trial(case), case)


@pytest.mark.parametrize("path", sorted(pinned.FOLDER.glob("*.ckpt")), ids=lambda path: path.stem)
def test_a_stored_checkpoint_continues_to_the_same_curves(path):
    case, _, step = path.stem.partition("-")
    with pinned.in_float64():
        trial = pinned.new_trial(case)
        trial.restore(path.read_bytes())
        assert trial.steps_done == int(step)
        assert_pinned(trial, case)
