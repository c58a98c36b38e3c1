"""Bringing the JSON description of an exported model to today's shape. No other code knows an older one.

Format 2 added ensembles, 3 backbones, and 4 the summary of the training rows and classes named as they were written.
Format 5 added what `_to_5` fills in, 6 columns of text, and 7 networks that have lost units.
"""

from typing import Any

from shiftsweep.errors import InputError
from shiftsweep.results.migrations.configurations import component_to_2

MODEL_FORMAT = 7
_NO_TRAINING_SUMMARY: dict[str, Any] = {
    **dict.fromkeys(["calibration", "period", "ellipsoid", "array_range"]),
    "conventions": {"marks": {}, "orders": {}},
    "ranges": {},
}


def check_model_format(version: str, path: object) -> None:
    if version not in map(str, range(1, MODEL_FORMAT + 1)):
        raise InputError(
            f"{path}: written in format {version[:20]}, but this shiftsweep reads up to {MODEL_FORMAT}; upgrade it"
        )


def migrate_model(described: dict[str, Any], version: int) -> dict[str, Any]:
    migrated = described | {"layers": [_with_weights(layer) for layer in described["layers"]]}
    if settings := described["model"]:
        migrated["model"] = {"name": settings["name"]} | component_to_2("model", settings)
    if version < 4:
        migrated["target"] = described["target"] | {"plain_classes": []}
        migrated |= {"training": _NO_TRAINING_SUMMARY, "writes_classes_as_read": False}
    return _to_5(migrated) if version < 5 else migrated


def _to_5(described: dict[str, Any]) -> dict[str, Any]:
    """Each new field gets the value with which the model predicts as it did."""
    training, preprocessing = described["training"], described["preprocessing"]
    codings = [encoder | {"limits": [], "whole_days": False} for encoder in preprocessing["codings"]]
    return described | {
        "decision": {"offsets": None, "keeps_recall": False, "floor": None},
        "preprocessing": preprocessing | {"codings": codings},
        "training": training | {"redrawn": [], "conventions": training["conventions"] | {"truths": {}, "zones": {}}},
        "flags_rows": False,
    }


def _with_weights(layer: dict[str, Any]) -> dict[str, Any]:
    """A layer of the kind `ensemble` was the plain mean of its members."""
    if layer["kind"] != "ensemble":
        return layer
    count = len(layer["arguments"]["members"])
    return {"kind": "blend", "arguments": layer["arguments"] | {"weights": [1 / count] * count}}
