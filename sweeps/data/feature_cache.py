"""A frozen backbone's features, cached by the content of its weights and of each image or text."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import safetensors
import safetensors.numpy
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from shiftsweep.core.datasets.paths import cache_dir
from shiftsweep.core.engine.arithmetic import gpu_arithmetic
from shiftsweep.core.evaluation.evaluate import outputs_for
from shiftsweep.core.models.products import Precision
from shiftsweep.errors import SweepError
from shiftsweep.results.store.files import write_atomically
from shiftsweep.sweeps.data.columns import Rows

Features = NDArray[np.float32]
Fingerprints = NDArray[np.uint64]


@dataclass(frozen=True)
class Extractor(ABC):
    backbone: str
    digest: str
    size: int
    precision: Precision = None

    # In one file and one Ray task. A kill loses at most this many for each worker.
    items_at_once: ClassVar[int] = 64

    @cached_property
    @abstractmethod
    def feature_count(self) -> int: ...

    @abstractmethod
    def build(self) -> nn.Module: ...

    @abstractmethod
    def inputs(self, items: Sequence[str], fingerprints: Fingerprints) -> Tensor: ...

    def extract(self, items: Sequence[str], fingerprints: Fingerprints, device: str) -> Features:
        """In its own precision, whatever this process has chosen for other work."""
        inputs = self.inputs(items, fingerprints).to(device, torch.float32)
        with gpu_arithmetic(None):
            return outputs_for(_on_device(self, device), inputs).cpu().numpy()


class FeatureCache:
    """Of the items with these `fingerprints`, and apart for each kind of device, since they round differently.

    Each file has some items' fingerprints and their features, and is named after the hash of its bytes.
    """

    def __init__(self, extractor: Extractor, fingerprints: Fingerprints) -> None:
        self.extractor = extractor
        self.fingerprints = fingerprints
        self._read: dict[str, Tensor] = {}

    def files(self, device: str) -> list[Path]:
        return [path for path, _, _ in self._holdings(device)]

    def missing(self, device: str) -> list[Rows]:
        """In batches, with one of each set of identical items."""
        distinct, rows = np.unique(self.fingerprints, return_index=True)
        is_missing = np.ones(len(distinct), bool)
        for _, _, places in self._holdings(device):
            is_missing[places] = False
        rows, size = np.sort(rows[is_missing]), self.extractor.items_at_once
        return [rows[start : start + size] for start in range(0, len(rows), size)]

    def write(self, rows: Rows, features: Features, device: str) -> None:
        keys = self.fingerprints[rows]
        content = safetensors.numpy.save({"fingerprints": keys, "features": np.ascontiguousarray(features)})
        write_atomically(self._folder(device) / _file_name(content), content)

    def read(self, device: str) -> Tensor | None:
        """All of that device's. Else all of another's, so that a GPU's trial can be exported with no GPU."""
        for kind in dict.fromkeys([device, "cpu", "cuda"]):
            if (features := self._all_of(kind)) is not None:
                return features
        return None

    def complete(self, device: str, items: Callable[[Rows], Sequence[str]]) -> Tensor:
        """A sweep has extracted them by now. Whoever else asks waits for those that are missing."""
        if (features := self.read(device)) is None:
            for rows in self.missing(device):
                self.write(rows, self.extractor.extract(items(rows), self.fingerprints[rows], device), device)
            if (features := self.read(device)) is None:
                raise SweepError(f"the features in {self._folder(device)} were deleted or damaged as soon as cached")
        return features

    def _all_of(self, device: str) -> Tensor | None:
        if device in self._read:
            return self._read[device]
        distinct, inverse = np.unique(self.fingerprints, return_inverse=True)
        features = np.empty((len(distinct), self.extractor.feature_count), np.float32)
        is_found = np.zeros(len(distinct), bool)
        for _, held, places in self._holdings(device):
            features[places], is_found[places] = held, True
        if is_found.all():
            self._read[device] = torch.from_numpy(features[inverse])
        return self._read.get(device)

    def _folder(self, device: str) -> Path:
        extractor = self.extractor
        name = f"{extractor.digest}-{extractor.size}-{device}-{extractor.precision or 'float32'}"
        return cache_dir() / "features" / name

    def _holdings(self, device: str) -> Iterator[tuple[Path, Features, Rows]]:
        """Each intact file with features that are wanted: those, and their places among the distinct items."""
        distinct = pd.Index(np.unique(self.fingerprints))
        for path in sorted(self._folder(device).glob("[!.]*.safetensors")):
            with suppress(safetensors.SafetensorError, OSError):  # Its items are then extracted again.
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
def _on_device(extractor: Extractor, device: str) -> nn.Module:
    return extractor.build().to(device, torch.float32)
