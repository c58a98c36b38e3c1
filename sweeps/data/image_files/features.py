"""A frozen backbone's features of image files."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from shiftsweep.core.models.backbone import Backbone
from shiftsweep.core.models.backbone_weights import open_backbone
from shiftsweep.core.seeding import global_stream
from shiftsweep.sweeps.data.feature_cache import Extractor
from shiftsweep.sweeps.data.image_files.decoding import decode, pixels_as_inputs
from shiftsweep.sweeps.data.image_files.fingerprints import Fingerprints


@dataclass(frozen=True)
class ImageExtractor(Extractor):
    """Its items are paths, and its `size` is in pixels."""

    @cached_property
    def feature_count(self) -> int:
        with torch.device("meta"):
            return Backbone(open_backbone(self.backbone, self.digest)[0], self.size, frozen=True).feature_count

    def build(self) -> Backbone:
        architecture, weights = open_backbone(self.backbone, self.digest)
        with global_stream(0):
            return Backbone(architecture, self.size, frozen=True, weights=weights, precision=self.precision).eval()

    def inputs(self, items: Sequence[str], fingerprints: Fingerprints) -> Tensor:
        images = [decode(path, self.size, known) for path, known in zip(items, fingerprints, strict=True)]
        return pixels_as_inputs(images)
