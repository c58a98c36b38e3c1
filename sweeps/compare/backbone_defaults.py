"""The methods and settings of a comparison on a pretrained backbone."""

from typing import Any

from shiftsweep.sweeps.user_data.dataset import Sample


def frozen_sections(sample: Sample, environments: int) -> dict[str, Any]:
    return {"model": {"name": "mlp", "depth": 0}, "train": {"steps": 300, "batch_size": 64}, "methods": {"erm": {}}}


def fine_tuning_sections(sample: Sample, environments: int, backbone: str) -> dict[str, Any]:
    return {
        "model": {"name": "pretrained", "backbone": backbone},
        "train": {"steps": 300, "batch_size": 16},
        "methods": {"erm": {}},
    }
