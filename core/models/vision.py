from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from shiftsweep.errors import InputError

# Their extra heads would return a tuple in training.
_WITH_AUXILIARY_HEADS = ("googlenet", "inception_v3")


def torchvision_names() -> list[str]:
    import torchvision  # Slow to import.

    return list(torchvision.models.list_models(torchvision.models))


def torchvision_model(name: str) -> type[Any]:
    """The settings class of one of torchvision's classifiers. Its weights start at random."""

    @dataclass(frozen=True)
    class TorchvisionModel:
        def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
            import torchvision

            if len(input_shape) != 3 or input_shape[0] not in (1, 3):
                raise InputError(f"{name} takes images of 1 or 3 channels, and the rows have shape {input_shape}")
            options = {"aux_logits": False, "init_weights": True} if name in _WITH_AUXILIARY_HEADS else {}
            module: nn.Module = torchvision.models.get_model(name, weights=None, num_classes=outputs, **options)
            return module if input_shape[0] == 3 else nn.Sequential(_GreyToColor(), module)

    return TorchvisionModel


class _GreyToColor(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images.expand(-1, 3, -1, -1)
