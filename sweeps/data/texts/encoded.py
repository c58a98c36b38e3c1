"""A table's texts as a pretrained encoder takes them: as its frozen features, or as its token ids."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from shiftsweep.core.datasets.inputs.listings import hash_each
from shiftsweep.core.datasets.on_device import TRAINING_DEVICE
from shiftsweep.core.models.backbone_weights import open_text_backbone
from shiftsweep.core.models.text_architecture import TextArchitecture
from shiftsweep.core.models.text_backbone import TextBackbone, TextFeatures, load_text_backbone
from shiftsweep.sweeps.data.columns import Column
from shiftsweep.sweeps.data.feature_cache import Extractor, FeatureCache
from shiftsweep.sweeps.data.preprocessing import ColumnEncoder
from shiftsweep.sweeps.data.reading.text import quoted


@dataclass(frozen=True)
class TextExtractor(Extractor):
    """Its items are texts, and its `size` is the most tokens that one may have."""

    items_at_once = 256

    @property
    def architecture(self) -> TextArchitecture:
        return open_text_backbone(self.backbone, self.digest)[0]

    @cached_property
    def feature_count(self) -> int:
        return self.architecture.width

    def build(self) -> TextBackbone:
        return load_text_backbone(self.backbone, self.digest, frozen=True, precision=self.precision).eval()

    def inputs(self, items: Sequence[str], fingerprints: NDArray[np.uint64]) -> Tensor:
        return self.architecture.tokenize(items, self.size)


@dataclass(frozen=True)
class EncodedTexts:
    """Those of all `columns`, which are the table's columns of text."""

    extractor: TextExtractor
    columns: Sequence[Column]
    are_frozen: bool

    @cached_property
    def texts(self) -> list[str]:
        """By length, so that those of one task need little padding."""
        return sorted({text for column in self.columns for text in column.levels}, key=lambda text: (len(text), text))

    @cached_property
    def feature_cache(self) -> FeatureCache:
        return FeatureCache(self.extractor, hash_each(text.encode() for text in self.texts))

    def fit(self, column: Column) -> ColumnEncoder:
        """`column` has the training rows alone."""
        encoder = ColumnEncoder(column.name, "text", flags_missing=bool(0 < column.is_missing.mean() < 1))
        if not self.are_frozen:
            return self._as_token_ids(encoder)
        features = self.features_of(column.take(~column.is_missing)).values
        if not len(features):
            features = np.zeros((1, self.extractor.feature_count))
        mean, spread = features.mean(axis=0, dtype=np.float64), features.std(axis=0, dtype=np.float64)
        factor = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-5 * np.abs(mean).max())
        return replace(encoder, mean=tuple(mean.tolist()), factor=tuple(factor.tolist()))

    def from_token_ids(self, codings: Sequence[ColumnEncoder]) -> tuple[tuple[ColumnEncoder, ...], TextFeatures]:
        """Codings that need no cache, and the module that turns their rows into those of the frozen `codings`."""
        texts = [place for place, coding in enumerate(codings) if coding.kind == "text"]
        plain = tuple(self._as_token_ids(coding) if coding.kind == "text" else coding for coding in codings)
        scales = torch.tensor([[codings[place].mean, codings[place].factor] for place in texts], dtype=torch.float64)
        return plain, TextFeatures(self.extractor.build(), [coding.width for coding in plain], texts, scales)

    def features_of(self, column: Column) -> Column:
        """Its values are rows of features, which are NaN for a missing text. Planning gets that for all."""
        features = np.full((len(column.values), self.extractor.feature_count), np.nan, np.float32)
        if (device := TRAINING_DEVICE.get()) != "meta":
            known = self.feature_cache.complete(device, lambda rows: [self.texts[row] for row in rows]).numpy()
            is_there = ~column.is_missing
            features[is_there] = known[self._places[column.name][column.values[is_there]]]
        return replace(column, values=features)

    def describe(self) -> Iterator[str]:
        architecture, size = self.extractor.architecture, self.extractor.size
        prefix = f", after the prefix {architecture.prefix!r}" if architecture.prefix else ""
        for column in self.columns:
            places = column.values[~column.is_missing]
            cut = int(np.array(architecture.are_cut(column.levels, size), bool)[places].sum())
            yield (
                f"{quoted(column.name)} goes to {self.extractor.backbone} with {architecture.pooling} pooling{prefix}; "
                f"{cut:,} of its {len(places):,} texts are cut to {size:,} tokens"
            )

    def _as_token_ids(self, encoder: ColumnEncoder) -> ColumnEncoder:
        return replace(
            encoder, mean=(), factor=(), tokenizer=self.extractor.architecture, token_ids=self.extractor.size
        )

    @cached_property
    def _places(self) -> dict[str, NDArray[np.intp]]:
        """Of each column's levels in `texts`."""
        places = {text: place for place, text in enumerate(self.texts)}
        return {column.name: np.array([places[text] for text in column.levels], np.intp) for column in self.columns}
