"""The data set `images`: a folder of image files, read a batch at a time or as a frozen backbone's features."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from shiftsweep.core.checks import check_range
from shiftsweep.core.datasets.lazy import LazyRows
from shiftsweep.core.datasets.on_device import TRAINING_DEVICE
from shiftsweep.core.datasets.paths import find_path
from shiftsweep.core.defaults import Defaults
from shiftsweep.core.models.backbone_weights import find_backbone, open_backbone
from shiftsweep.core.models.products import Precision
from shiftsweep.errors import SettingError
from shiftsweep.names import encodable
from shiftsweep.sweeps.data.columns import Rows
from shiftsweep.sweeps.data.dataset import DataSet, Preprocessing, UserData, load_once
from shiftsweep.sweeps.data.feature_cache import FeatureCache
from shiftsweep.sweeps.data.files import digest_file, signature
from shiftsweep.sweeps.data.image_files.checking import find_unreadable, leave_out
from shiftsweep.sweeps.data.image_files.decoding import ImageReader
from shiftsweep.sweeps.data.image_files.features import ImageExtractor
from shiftsweep.sweeps.data.image_files.fingerprints import fingerprint_all
from shiftsweep.sweeps.data.image_files.layouts import label_by_folders
from shiftsweep.sweeps.data.image_files.listing import list_images, state_of
from shiftsweep.sweeps.data.image_files.metadata import label_by_table
from shiftsweep.sweeps.data.labelling.labels import merge_lookalikes
from shiftsweep.sweeps.data.reading.options import Name
from shiftsweep.sweeps.data.target import choose_target

# The default `size`. With a backbone it is the one that it was trained at, but larger images cost much and gain little.
DEFAULT_SIZES = {"without_backbone": 64, "most_with_backbone": 224}


@dataclass(frozen=True, kw_only=True)
class ImageDataSet(DataSet):
    """`names` are paths from `root`. With an `extractor`, the inputs are its features."""

    root: Path
    names: list[str]
    size: int
    hashes: NDArray[np.uint64]
    extractor: ImageExtractor | None

    def paths(self, rows: Rows) -> list[str]:
        return [f"{self.root}/{self.names[row]}" for row in rows.tolist()]

    def fit(self, rows: Rows) -> Preprocessing:
        return Preprocessing("images", (self.extractor.feature_count,) if self.extractor else (3, self.size, self.size))

    def inputs(self, preprocessing: Preprocessing, rows: Rows) -> Tensor | LazyRows:
        """Planning needs only the features' shape, so those that are missing wait until they are read."""
        if self.feature_cache is None:
            return self._reader.rows(rows)
        device = TRAINING_DEVICE.get()
        if (features := self.feature_cache.read(device)) is None:
            return LazyRows(partial(self._extracted, device), torch.from_numpy(rows), preprocessing.shape)
        return features[rows].to(torch.get_default_dtype())

    def fingerprints(self) -> NDArray[np.uint64]:
        return self.hashes

    def name_of(self, row: int) -> str:
        return encodable(self.names[row])

    @cached_property
    def feature_cache(self) -> FeatureCache | None:
        return FeatureCache(self.extractor, self.fingerprints()) if self.extractor else None

    def _extracted(self, device: str, numbers: list[int]) -> Tensor:
        assert self.feature_cache is not None
        return self.feature_cache.complete(device, self.paths)[numbers].to(torch.get_default_dtype())

    @cached_property
    def _reader(self) -> ImageReader:
        return ImageReader(self.paths(np.arange(len(self.names))), self.size, self.hashes)


@dataclass(frozen=True, kw_only=True)
class Images(UserData):
    """Your own folder of images. `target`, `env`, `group` and `subject` name columns of `metadata`.

    `size` and `backbone_digest` are filled in.
    """

    folder: str
    size: int | None = None
    backbone: str | None = None
    backbone_digest: str | None = None
    backbone_precision: Precision = None
    metadata: str | None = None
    target: Name | None = None
    env: Name | None = None
    group: Name | None = None
    merge_labels: bool = False
    skip_unreadable: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.backbone and not self.backbone_digest:
            object.__setattr__(self, "backbone_digest", find_backbone(self.backbone))
            open_backbone(self.backbone, str(self.backbone_digest))
        elif not self.backbone:
            object.__setattr__(self, "backbone_digest", None)
            if self.backbone_precision:
                raise SettingError("backbone_precision", "needs a frozen backbone; fine-tuning has train.precision")
        size = self.default_size(Defaults()) if self.size is None else self.size
        check_range("size", size, 4, 2048)
        object.__setattr__(self, "size", size)
        for key in () if self.metadata else ("target", "env", "group", "subject"):
            if getattr(self, key) not in (None, ""):
                hint = "to read tables, name the files and not their folder"
                raise SettingError(key, f"is not an option for a folder of images without --metadata; {hint}")

    def default_size(self, defaults: Defaults) -> int:
        sizes: dict[str, int] = defaults.of("image_size", DEFAULT_SIZES)
        if self.backbone_digest is None:
            return sizes["without_backbone"]
        return min(open_backbone(str(self.backbone), self.backbone_digest)[0].trained_size, sizes["most_with_backbone"])

    def paths(self) -> list[str]:
        return [self.folder]

    def load(self, data_dir: Path | None) -> ImageDataSet:
        root = find_path(self.folder, data_dir).absolute()
        (names, others), table = list_images(root), self._table(root, data_dir)
        state = state_of(root, names), table and signature(table)
        data_set = load_once(self, state, lambda: self._read(root, names, others, table))
        assert isinstance(data_set, ImageDataSet)
        return data_set

    def file_digests(self, data_dir: Path | None) -> dict[str, str]:
        data_set = self.load(data_dir)
        names = (Path(self.folder, name).as_posix() for name in data_set.names)
        digests = {name: f"{digest:016x}" for name, digest in zip(names, data_set.fingerprints().tolist(), strict=True)}
        table = self._table(data_set.root, data_dir)
        return digests | ({str(self.metadata): digest_file(table)} if table else {})

    def _table(self, root: Path, data_dir: Path | None) -> Path | None:
        if self.metadata is None:
            return None
        return inside if (inside := root / self.metadata).is_file() else find_path(self.metadata, data_dir)

    def _read(self, root: Path, names: list[str], others: list[str], table: Path | None) -> DataSet:
        notes, others = [], [name for name in others if root / name != table]
        if others:
            notes.append(f"{len(others):,} files that are not images are left out, such as {root / others[0]}")
        if table:
            roles = {"target": self.target, "env": self.env, "group": self.group, "subject": self.subject_column}
            found = label_by_table(table, root, names, roles)
            if unlisted := len(names) - len(found.names):
                notes.append(f"{unlisted:,} images that {table} does not list are left out")
        else:
            found = label_by_folders(root, names)
        paths = [f"{root}/{name}" for name in found.names]
        hashes = fingerprint_all(paths)
        if faults := find_unreadable(paths, hashes):
            rows, note = leave_out(faults, found.names, self.skip_unreadable)
            found, hashes, notes = found.take(rows), hashes[rows], [*notes, note]
        if self.merge_labels:
            labels, environments = merge_lookalikes(found.labels), merge_lookalikes(found.environments)
            found = replace(found, labels=labels, environments=environments)
        size, digest = int(self.size or 0), str(self.backbone_digest)
        return ImageDataSet(
            environments=found.environments,
            labels=found.labels,
            target=choose_target(found.labels, None, None),
            attributes=found.attributes,
            subject_ids=found.subject_ids,
            spare_columns=found.spare_columns,
            splits=found.splits,
            notes=list(map(encodable, notes)),
            root=root,
            names=found.names,
            size=size,
            hashes=hashes,
            extractor=ImageExtractor(self.backbone, digest, size, self.backbone_precision) if self.backbone else None,
        )
