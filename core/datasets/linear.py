from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from shiftsweep.core.checks import check_range
from shiftsweep.core.datasets.splits import Environment, Splits
from shiftsweep.core.seeding import stream
from shiftsweep.core.tasks import Task
from shiftsweep.errors import SettingError

_MAX_VALUES = 10**9


@dataclass(frozen=True, kw_only=True)
class Linear:
    """y = γᵀx_inv + ε, with every γ_i equal and ‖γ‖ = 1. Each spurious feature is y + α·noise, and the rest are noise.

    There is a training environment for each α in `train_alpha`. The columns are shuffled by the seed.
    """

    train_size: int = 800
    val_size: int = 400
    test_size: int = 2000
    invariant_features: int = 5
    spurious_features: int = 20
    noise_features: int = 1000
    target_noise: float = 0.5
    train_alpha: tuple[float, ...] = (0.3, 2.0)
    test_alpha: float = 5.0

    def __post_init__(self) -> None:
        check_range("train_alpha", len(self.train_alpha), 1, 1000)
        for key in ("train_size", "val_size", "test_size"):
            check_range(key, getattr(self, key), 2 * len(self.train_alpha))
        check_range("invariant_features", self.invariant_features, 1)
        for key in ("spurious_features", "noise_features", "target_noise"):
            check_range(key, getattr(self, key), 0)
        if (self.train_size + self.val_size + self.test_size) * self._features > _MAX_VALUES:
            raise SettingError("train_size", f"rows times features may be at most {_MAX_VALUES:,}")

    @property
    def _features(self) -> int:
        return self.invariant_features + self.spurious_features + self.noise_features

    def build(self, seed: int, data_dir: Path | None = None) -> Splits:
        causes, order = self.invariant_features, torch.randperm(self._features, generator=stream(seed, "columns"))
        places = order.argsort()
        spurious, is_cause = places[causes : causes + self.spurious_features], order < causes

        def environment(rows: int, alpha: float, *labels: str | int) -> Environment:
            random = stream(seed, "linear", *labels)
            inputs = torch.randn(rows, self._features, generator=random)
            targets = inputs[:, is_cause].sum(dim=1) / causes**0.5 + self.target_noise * torch.randn(
                rows, generator=random
            )
            inputs[:, spurious] = targets[:, None] + alpha * inputs[:, spurious]
            return Environment(inputs, targets)

        def each(split: str, rows: int) -> dict[str, Environment]:
            alphas = self.train_alpha
            return {f"env{i}": environment(rows // len(alphas), alpha, split, i) for i, alpha in enumerate(alphas)}

        return Splits(
            task=Task("regression"),
            train=each("train", self.train_size),
            val=each("val", self.val_size),
            test={"shifted": environment(self.test_size, self.test_alpha, "test")},
            remove_spurious=partial(torch.index_fill, dim=1, index=spurious, value=0),
            # Its settings say all. A digest of the values would differ between processors by their rounding.
            source_digest="linear",
            invariant_columns=tuple(places[:causes].tolist()),
        )
