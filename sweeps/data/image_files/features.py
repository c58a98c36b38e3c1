"""A frozen backbone's features, cached by the content of its weights and of each image."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors
import safetensors.numpy
import torch
from numpy.typing import NDArray

from shiftsweep.core.datasets.paths import cache_dir
from shiftsweep.core.evaluation.evaluate import outputs_for
from shiftsweep.core.models.backbone import Backbone
from shiftsweep.core.models.backbone_weights import open_backbone
from shiftsweep.core.seeding import global_stream
from shiftsweep.results.store.files import write_atomically
from shiftsweep.sweeps.data.columns import Rows
from shiftsweep.sweeps.data.image_files.decoding import decode, pixels_as_inputs

Features = NDArray[np.float32]

# In one file and one Ray task. A kill loses at most this many for each worker.
_IMAGES_AT_ONCE = 64


@dataclass(frozen=True)
class Extractor:
    backbone: str
    digest: str
    size: int

    @cached_property
    def feature_count(self) -> int:
        with torch.device("meta"):
            return Backbone(open_backbone(self.backbone, self.digest)[0], self.size, frozen=True).feature_count

    def build(self) -> Backbone:
        architecture, weights = open_backbone(self.backbone, self.digest)
        with global_stream(0):
            return Backbone(architecture, self.size, frozen=True, weights=weights).eval()

    def extract(self, paths: Sequence[str], device: str = "cpu") -> Features:
        inputs = pixels_as_inputs([decode(path, self.size) for path in paths]).to(device, torch.float32)
        return outputs_for(_on_device(self, device), inputs).cpu().numpy()


class FeatureCache:
    """Of the images with these `fingerprints`. Each file has some images' fingerprints and their features."""

    def __init__(self, extractor: Extractor, fingerprints: NDArray[np.uint64]) -> None:
        self.extractor = extractor
        self._fingerprints = fingerprints
        self._folder = cache_dir() / "features" / f"{extractor.digest}-{extractor.size}"

    def files(self) -> list[Path]:
        return [path for path, _, _ in self._holdings()]

    def missing(self) -> list[Rows]:
        """In batches, with one of each set of identical images."""
        distinct, rows = np.unique(self._fingerprints, return_index=True)
        is_missing = np.ones(len(distinct), bool)
        for _, _, places in self._holdings():
            is_missing[places] = False
        rows = np.sort(rows[is_missing])
        return [rows[start : start + _IMAGES_AT_ONCE] for start in range(0, len(rows), _IMAGES_AT_ONCE)]

    def write(self, rows: Rows, features: Features) -> None:
        keys = self._fingerprints[rows]
        content = safetensors.numpy.save({"fingerprints": keys, "features": np.ascontiguousarray(features)})
        write_atomically(self._folder / f"{hashlib.sha256(keys.tobytes()).hexdigest()[:24]}.safetensors", content)

    def read(self) -> Features:
        """None may be missing."""
        distinct, inverse = np.unique(self._fingerprints, return_inverse=True)
        features = np.full((len(distinct), self.extractor.feature_count), np.nan, np.float32)
        for path, held, places in self._holdings():
            features[places] = safetensors.numpy.load_file(path)["features"][held]
        return features[inverse]

    def _holdings(self) -> Iterator[tuple[Path, NDArray[np.bool_], Rows]]:
        """Each file with features that are wanted: which of its rows, and their places among the distinct images."""
        distinct = pd.Index(np.unique(self._fingerprints))
        for path in sorted(self._folder.glob("[!.]*.safetensors")):
            try:
                with safetensors.safe_open(path, "np") as file:
                    places = distinct.get_indexer(file.get_tensor("fingerprints"))
            except (safetensors.SafetensorError, OSError):  # Its images are then extracted again.
                continue
            if (held := places >= 0).any():
                yield path, held, places[held]


@lru_cache(maxsize=1)
def _on_device(extractor: Extractor, device: str) -> Backbone:
    return extractor.build().to(device, torch.float32)
