"""The two-colour shortcut of Arjovsky et al. 2019, over any grey digits."""

from dataclasses import dataclass

import torch
from torch import Tensor

from shiftsweep.core.checks import check_range
from shiftsweep.core.datasets.splits import Environment, Splits
from shiftsweep.core.seeding import stream
from shiftsweep.core.tasks import Task

# Grey images of shape (rows, height, width), and the digit that each shows.
Digits = tuple[Tensor, Tensor]


@dataclass(frozen=True, kw_only=True)
class Coloring:
    """An agreement is the chance that the colour matches the noisy label.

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

    def _color(self, digits: dict[str, Digits], seed: int, source_digest: str) -> Splits:
        def environment(images: Tensor, classes: Tensor, agreement: float, *labels: str | int) -> Environment:
            random = stream(seed, "color", *labels)
            targets = (classes < 5) ^ (torch.rand(len(classes), generator=random) < self.label_noise)
            colors = targets ^ (torch.rand(len(classes), generator=random) >= agreement)
            channels = torch.stack([~colors, colors], dim=1)
            return Environment(images[:, None] * channels[:, :, None, None], targets.long())

        def by_training_environment(split: str) -> dict[str, Environment]:
            images, classes = digits[split]
            count = len(self.train_agreement)
            return {
                f"env{index}": environment(images[index::count], classes[index::count], agreement, split, index)
                for index, agreement in enumerate(self.train_agreement)
            }

        # The aligned test is the reversed one with the colours swapped, so the two differ in nothing else.
        test = environment(*digits["test"], self.test_agreement, "test")
        swapped = test.inputs[:].flip(1)
        return Splits(
            task=Task("binary"),
            train=by_training_environment("train"),
            val=by_training_environment("val"),
            shifted_val={"shifted": environment(*digits["shifted_val"], self.shifted_agreement, "shifted")},
            test={
                "reversed": Environment(test.inputs, test.targets, flipped=swapped),
                "aligned": Environment(swapped, test.targets),
            },
            ceiling=1 - self.label_noise,
            remove_spurious=_to_grey,
            source_digest=source_digest,
        )


def _to_grey(inputs: Tensor) -> Tensor:
    # Both channels stay, so the Oracle has the same shape and initial weights as the other methods.
    return inputs.sum(dim=1, keepdim=True).expand_as(inputs).contiguous()
