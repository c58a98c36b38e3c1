from collections import OrderedDict
from dataclasses import dataclass

import torch
from torch import nn

from shiftsweep.core.checks import check_range
from shiftsweep.core.models.backbone import Backbone
from shiftsweep.core.models.backbone_weights import find_backbone, open_backbone
from shiftsweep.errors import InputError


@dataclass(frozen=True)
class Pretrained:
    """A backbone to fine-tune, and a new linear head. `backbone_digest` is filled in, and so joins a trial's id."""

    backbone: str
    backbone_digest: str | None = None
    feature_dropout: float = 0.0

    def __post_init__(self) -> None:
        check_range("feature_dropout", self.feature_dropout, 0, 0.99)
        object.__setattr__(self, "backbone_digest", self.backbone_digest or find_backbone(self.backbone))

    def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
        if len(input_shape) != 3 or input_shape[0] != 3 or input_shape[1] != input_shape[2]:
            hint = (
                "; with `data.backbone` the rows are features, for a model such as mlp" if len(input_shape) == 1 else ""
            )
            raise InputError(f"a pretrained model takes square RGB images, and the rows have shape {input_shape}{hint}")
        architecture, weights = open_backbone(self.backbone, str(self.backbone_digest))
        is_sketch = torch.get_default_device().type == "meta"
        backbone = Backbone(architecture, input_shape[1], frozen=False, weights=None if is_sketch else weights)
        head = nn.Linear(backbone.feature_count, outputs)
        return nn.Sequential(OrderedDict(backbone=backbone, dropout=nn.Dropout(self.feature_dropout), head=head))
