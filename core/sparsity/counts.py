"""What a model keeps under its binary masks, as metrics."""

from collections.abc import Mapping

import torch
from torch import Tensor

from shiftsweep.core.datasets import Splits
from shiftsweep.core.evaluation.evaluate import Metrics
from shiftsweep.core.sparsity.column_mask import GATE


def count_kept(masks: Mapping[str, Tensor], weights: int, data: Splits) -> Metrics:
    """`weights` is the number that could be masked."""
    counts = {("model", "all", "kept_weights"): float(weights)}
    found = torch.stack([mask.count_nonzero() for mask in masks.values()]).tolist() if masks else []
    for (name, mask), kept in zip(masks.items(), found, strict=True):
        if name != GATE and mask.numel():  # An embedding of a table with no category has an empty weight.
            counts["model", name, "kept_weights"] = float(kept)
            counts["model", name, "kept_fraction"] = kept / mask.numel()
            counts["model", "all", "kept_weights"] -= mask.numel() - kept
    return counts | count_columns(masks, data)


def count_columns(masks: Mapping[str, Tensor], data: Splits) -> Metrics:
    if GATE not in masks:
        return {}
    flags, invariant = masks[GATE].tolist(), data.invariant_columns
    counts = {("model", "all", "kept_columns"): float(sum(flags))}
    counts |= {("column", name, "kept"): float(flag) for name, flag in zip(data.columns or (), flags, strict=False)}
    if invariant:
        counts["model", "all", "recovery_rate"] = sum(flags[column] for column in invariant) / len(invariant)
    return counts
