"""A frozen backbone's features, cached by the content of its weights and of each image."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors
import safetensors.numpy
import torch
from numpy.typing import NDArray
from torch import Tensor

from shiftsweep.core.datasets.paths import cache_dir
from shiftsweep.core.engine.arithmetic import gpu_arithmetic
from shiftsweep.core.evaluation.evaluate import outputs_for
from shiftsweep.core.models.backbone import Backbone
from shiftsweep.core.models.backbone_weights import open_backbone
from shiftsweep.core.seeding import global_stream
from shiftsweep.results.store.files import write_atomically
from shiftsweep.sweeps.data.columns import Rows
from shiftsweep.sweeps.data.image_files.decoding import decode, pixels_as_inputs
from shiftsweep.sweeps.data.image_files.fingerprints import Fingerprints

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

    def extract(self, paths: Sequence[str], fingerprints: Fingerprints, device: str) -> Features:
        """In full float32, whatever this process has chosen for other work."""
        images = [decode(path, self.size, known) for path, known in zip(paths, fingerprints, strict=True)]
        inputs = pixels_as_inputs(images).to(device, torch.float32)
        with gpu_arithmetic(None), torch.autocast(device, enabled=False):
            return outputs_for(_on_device(self, device), inputs).cpu().numpy()


class FeatureCache:
    """Of the images with these `fingerprints`, and apart for each kind of device, since they round differently.

    Each file has some images' fingerprints and their features, and is named after the hash of its bytes.
    """

    def __init__(self, extractor: Extractor, fingerprints: Fingerprints) -> None:
        self.extractor = extractor
        self._fingerprints = fingerprints
        self._read: dict[str, Tensor] = {}

    def files(self, device: str) -> list[Path]:
        return [path for path, _, _ in self._holdings(device)]

    def missing(self, device: str) -> list[Rows]:
        """In batches, with one of each set of identical images."""
        distinct, rows = np.unique(self._fingerprints, return_index=True)
        is_missing = np.ones(len(distinct), bool)
        for _, _, places in self._holdings(device):
            is_missing[places] = False
        rows = np.sort(rows[is_missing])
        return [rows[start : start + _IMAGES_AT_ONCE] for start in range(0, len(rows), _IMAGES_AT_ONCE)]

    def write(self, rows: Rows, features: Features, device: str) -> None:
        keys = self._fingerprints[rows]
        content = safetensors.numpy.save({"fingerprints": keys, "features": np.ascontiguousarray(features)})
        write_atomically(self._folder(device) / _file_name(content), content)

    def read(self, device: str) -> Tensor | None:
        """All of that device's. Else all of another's, so that a GPU's trial can be exported with no GPU."""
        for kind in dict.fromkeys([device, "cpu", "cuda"]):
            if (features := self._all_of(kind)) is not None:
                return features
        return None

    def _all_of(self, device: str) -> Tensor | None:
        if device in self._read:
            return self._read[device]
        distinct, inverse = np.unique(self._fingerprints, return_inverse=True)
        features = np.empty((len(distinct), self.extractor.feature_count), np.float32)
        is_found = np.zeros(len(distinct), bool)
        for _, held, places in self._holdings(device):
            features[places], is_found[places] = held, True
        if is_found.all():
            self._read[device] = torch.from_numpy(features[inverse])
        return self._read.get(device)

    def _folder(self, device: str) -> Path:
        return cache_dir() / "features" / f"{self.extractor.digest}-{self.extractor.size}-{device}-float32"

    def _holdings(self, device: str) -> Iterator[tuple[Path, Features, Rows]]:
        """Each intact file with features that are wanted: those, and their places among the distinct images."""
        distinct = pd.Index(np.unique(self._fingerprints))
        for path in sorted(self._folder(device).glob("[!.]*.safetensors")):
            with suppress(safetensors.SafetensorError, OSError):  # Its images are then extracted again.
                with safetensors.safe_open(path, "np") as file:
                    places = distinct.get_indexer(file.get_tensor("fingerprints"))
                if not (is_wanted := places >= 0).any():
                    continue
                if _file_name(content := path.read_bytes()) == path.name:
                    yield path, safetensors.numpy.load(content)["features"][is_wanted], places[is_wanted]
                else:
                    path.unlink()


def _file_name(content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()[:24]}.safetensors"


@lru_cache(maxsize=1)
def _on_device(extractor: Extractor, device: str) -> Backbone:
    return extractor.build().to(device, torch.float32)
