"""What tests/fixtures/models-* do not show of the migration of exported models."""

import json

import pytest
import safetensors
import torch
from harness import TESTS, command

from shiftsweep.core import MLP
from shiftsweep.results.migrations.models import migrate_model
from shiftsweep.sweeps.deploy.model_file import _checksum

FOLDER = TESTS / "fixtures/models-1"


def stored(name):
    with safetensors.safe_open(FOLDER / f"{name}.safetensors", "pt") as file:
        return json.loads(file.metadata()["shiftsweep.model"]), {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118


def predicted_by(described, tensors):
    text = json.dumps(described)
    metadata = {"model_format": "1", "model": text, "checksum": _checksum(text, tensors)}
    safetensors.torch.save_file(tensors, "old.safetensors", {f"shiftsweep.{k}": v for k, v in metadata.items()})
    result = command("predict", "old.safetensors", FOLDER / "rows.csv")
    assert result.exit_code == 0, result.stderr
    return [line.split(",")[1] for line in result.stdout.splitlines()[1:]]


@pytest.mark.parametrize("later", [{}, dict.fromkeys(["embedding", "bins", "members"])], ids=["absent", "null"])
def test_a_stored_mlp_stays_a_plain_one(later):
    described, _ = stored("columns")
    described["model"] = {"name": "mlp", "width": 3, "depth": 1} | later
    described["layers"] = [{"kind": "model", "arguments": {}}]
    assert migrate_model(described, 1)["model"].items() >= {"embedding": 0, "bins": 48, "members": 0}.items()
    weights = {key: torch.ones_like(value) for key, value in MLP(3, 1).build((12,), 1).state_dict().items()}
    assert set(predicted_by(described, {f"layer.0.{key}": value for key, value in weights.items()})) == {"yes"}


def test_an_early_model_goes_on_spelling_truth_values_as_python_does():
    described, tensors = stored("columns")
    words = predicted_by(described, tensors)
    described["target"]["classes"] = ["FALSE", "TRUE"]
    assert predicted_by(described, tensors) == [str(word == "yes") for word in words]
