"""A pretrained network of timm without its classifier, behind its own normalisation."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from shiftsweep.core.models.products import Precision, frozen_arithmetic
from shiftsweep.errors import InputError, one_line

# In one pass of a frozen backbone on a CPU. With more, every layer waits for the system to hand it fresh memory.
_MOST_PIXELS = 2**17


@dataclass(frozen=True)
class Architecture:
    """All but the weights. It may come from a file that a user hands in, so it can name nothing but a model of timm."""

    name: str
    mean: list[float]
    std: list[float]
    trained_size: int
    has_fixed_size: bool = False
    classes: int = 0
    global_pool: str | None = None


class Backbone(nn.Module):
    """From pixels between -1 and 1 to `feature_count` features.

    Those of a `frozen` one have mean 0 and variance 1 in each row. A transformer's are then its class token beside the
    mean of its patches, as in DINOv2's linear evaluation. Only a frozen one has a `precision`.
    """

    scale: Tensor
    shift: Tensor

    def __init__(
        self,
        architecture: Architecture,
        size: int,
        frozen: bool,
        weights: Path | None = None,
        precision: Precision = None,
    ) -> None:
        super().__init__()
        self.architecture, self.size, self.frozen, self.precision = architecture, size, frozen, precision
        self.network = network = _create(architecture, size, weights)
        mean, std = (torch.tensor(values).view(3, 1, 1) for values in (architecture.mean, architecture.std))
        self.register_buffer("scale", 0.5 / std)
        self.register_buffer("shift", (0.5 - mean) / std)
        self._prefix_tokens = getattr(network, "num_prefix_tokens", 0) if frozen else 0
        pooled = getattr(network, "head_hidden_size", network.num_features)
        self.feature_count: int = pooled + network.num_features if self._prefix_tokens else pooled

    def forward(self, pixels: Tensor) -> Tensor:
        if not self.frozen:
            return self._features(pixels)
        is_split = pixels.is_cpu and not torch.compiler.is_exporting()
        parts = pixels.split(max(1, _MOST_PIXELS // self.size**2)) if is_split else (pixels,)
        with frozen_arithmetic(pixels.device, self.precision):
            features = torch.cat([self._features(part.to(self.scale.dtype)) for part in parts]).to(pixels.dtype)
        return nn.functional.layer_norm(features, features.shape[1:])

    def _features(self, pixels: Tensor) -> Tensor:
        images = torch.addcmul(self.shift, pixels, self.scale)
        if not self._prefix_tokens:
            features: Tensor = self.network(images)
        else:
            tokens = self.network.forward_features(images)
            pooled = self.network.forward_head(tokens, pre_logits=True)
            features = torch.cat([pooled, tokens[:, self._prefix_tokens :].mean(dim=1)], dim=1)
        return features


def _create(architecture: Architecture, size: int, weights: Path | None) -> Any:
    import timm  # Slow to import.

    if architecture.name not in timm.list_models():
        raise InputError(f"timm has no model {architecture.name!r}; a newer timm may have it")
    options: dict[str, Any] = {"img_size": size} if architecture.has_fixed_size else {}
    options |= {"global_pool": architecture.global_pool} if architecture.global_pool else {}
    if weights:
        source = {"file": str(weights), "num_classes": architecture.classes, "custom_load": False}
        options |= {"pretrained": True, "pretrained_cfg_overlay": source}
    try:
        return timm.create_model(architecture.name, num_classes=0, **options)
    except (RuntimeError, AssertionError, ValueError, KeyError) as error:
        cause = f"cannot be built for images of {size} pixels, or its weights do not fit"
        raise InputError(f"the backbone {architecture.name} {cause} ({one_line(error)})") from error
