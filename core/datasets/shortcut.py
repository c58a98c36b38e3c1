"""Planting a cue that agrees with the label in training and not in the test, and colour as such a cue."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from shiftsweep.core.checks import check_range
from shiftsweep.core.datasets.splits import Environment, Splits
from shiftsweep.core.seeding import stream
from shiftsweep.core.tasks import Task

# Images, and the class of each.
Labelled = tuple[Tensor, Tensor]

_PROBE_ROWS = 4000
# Each is at full strength in one channel at least, so the brightest channel is the grey image.
_PALETTE = (
    (1, 0, 0),
    (0, 1, 0),
    (0, 0, 1),
    (1, 1, 0),
    (1, 0, 1),
    (0, 1, 1),
    (1, 1, 1),
    (1, 0.5, 0),
    (0.5, 0, 1),
    (0, 1, 0.5),
)


@dataclass(frozen=True)
class Cue:
    """It has a value for each of `classes`. `paint` puts a value on each image, which makes the inputs.

    `remove` takes it off them again, and `show` turns them into red, green and blue from 0 to 1.
    """

    classes: int
    paint: Callable[[Tensor, Tensor], Tensor]
    remove: Callable[[Tensor], Tensor]
    show: Callable[[Tensor], Tensor] = torch.clone


@dataclass(frozen=True, kw_only=True)
class Shortcut:
    """An agreement is the probability that the cue matches the noisy label.

    There is one training environment for each entry of `train_agreement`. Subclasses set the sizes,
    which count the rows of a whole split.
    """

    train_size: int
    val_size: int
    test_size: int
    train_agreement: tuple[float, ...] = (0.9, 0.8)
    shifted_agreement: float = 0.1
    test_agreement: float = 0.1
    label_noise: float = 0.25

    def __post_init__(self) -> None:
        environments = len(self.train_agreement)
        check_range("train_agreement", environments, 1, 1000)
        for agreement in self.train_agreement:
            check_range("train_agreement", agreement, 0, 1)
        check_range("shifted_agreement", self.shifted_agreement, 0, 1)
        check_range("test_agreement", self.test_agreement, 0, 0.5)
        check_range("label_noise", self.label_noise, 0, 0.5)
        check_range("train_size", self.train_size, 2 * environments)
        check_range("val_size", self.val_size, environments)
        check_range("test_size", self.test_size, 1)

    @property
    def _sizes(self) -> dict[str, int]:
        """In the order in which they are drawn, so that the others stay the same when `train_size` changes."""
        return {"test": self.test_size, "val": self.val_size, "shifted_val": self.val_size, "train": self.train_size}

    def _plant(
        self, rows: Mapping[str, Labelled], cue: Cue, seed: int, source_digest: str, clean_test: bool = False
    ) -> Splits:
        shifted_noise = 0.0 if clean_test else self.label_noise

        def draw(classes: Tensor, noise: float, agreement: float, *labels: str | int) -> tuple[Tensor, Tensor]:
            """The targets and the cue's values."""
            random = stream(seed, "color", *labels)
            targets = _changed(classes, torch.rand(len(classes), generator=random) < noise, cue.classes, random)
            disagrees = torch.rand(len(classes), generator=random) >= agreement
            return targets, _changed(targets, disagrees, cue.classes, random)

        def environment(images: Tensor, targets: Tensor, values: Tensor) -> Environment:
            return Environment(cue.paint(images, values), targets, offered_attributes=values)

        def by_training_environment(split: str) -> dict[str, Environment]:
            (images, classes), count = rows[split], len(self.train_agreement)
            return {
                f"env{i}": environment(images[i::count], *draw(classes[i::count], self.label_noise, share, split, i))
                for i, share in enumerate(self.train_agreement)
            }

        images, classes = rows["shifted_val"]
        shifted = environment(images, *draw(classes, shifted_noise, self.shifted_agreement, "shifted"))
        images, classes = rows["test"]
        targets, values = draw(classes, shifted_noise, self.test_agreement, "test")
        # The cue agrees in the aligned test just where it does not in the reversed one. Nothing else differs.
        aligned = cue.paint(images, _changed(targets, values == targets, cue.classes, stream(seed, "aligned")))
        return Splits(
            task=Task("binary") if cue.classes == 2 else Task("multiclass", cue.classes),
            train=by_training_environment("train"),
            val=by_training_environment("val"),
            shifted_val={"shifted": shifted},
            test={
                "reversed": Environment(cue.paint(images, values), targets, flipped=aligned),
                "aligned": Environment(aligned, targets),
            },
            probe=_probe_rows(torch.cat([rows["val"][0], rows["shifted_val"][0]])[:_PROBE_ROWS], cue, seed),
            ceiling=None if clean_test else 1 - self.label_noise,
            remove_spurious=cue.remove,
            show=cue.show,
            source_digest=source_digest,
        )


def _changed(values: Tensor, where: Tensor, classes: int, random: torch.Generator) -> Tensor:
    """With one of the other classes in those places."""
    steps = torch.randint(1, classes, values.shape, generator=random) if classes > 2 else 1
    return (values.long() + where * steps) % classes


def _probe_rows(images: Tensor, cue: Cue, seed: int) -> Environment:
    random = stream(seed, "probe")
    values = torch.randint(cue.classes, (len(images),), generator=random)
    others = _changed(values, torch.tensor(True), cue.classes, random)
    return Environment(cue.paint(images, values), values, flipped=cue.paint(images, others))


def _into_both_channels(inputs: Tensor) -> Tensor:
    # Both channels stay, so the Oracle has the same shape and initial weights as the other methods.
    return inputs.sum(dim=1, keepdim=True).expand_as(inputs).contiguous()


def _with_no_blue(inputs: Tensor) -> Tensor:
    return torch.cat([inputs, torch.zeros_like(inputs[:, :1])], dim=1)


def _tint(images: Tensor, colors: Tensor, channels: int = 3) -> Tensor:
    """`images` are grey, of shape (rows, height, width)."""
    return images[:, None] * images.new_tensor(_PALETTE)[colors, :channels, None, None]


def _brightest_channel(inputs: Tensor) -> Tensor:
    return inputs.amax(dim=1, keepdim=True).expand_as(inputs).contiguous()


RED_OR_GREEN = Cue(2, partial(_tint, channels=2), _into_both_channels, _with_no_blue)


def color_for_each(classes: int) -> Cue:
    return Cue(classes, _tint, _brightest_channel)
