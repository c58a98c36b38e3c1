"""Apart from plugins.py, whose digest must be the same in a process that cannot import the benchmarks."""

from dataclasses import dataclass, replace

import torch
from simulated_sites import shortcut_table

from shiftsweep.core import Environment


@dataclass(frozen=True)
class FadingShortcut:
    """A small table whose shortcut is reversed in the shifted and the test rows, unless those are noise."""

    task: str = "binary"
    agreements: tuple[float, ...] = (0.98, 0.65)
    is_scrambled: bool = False

    def build(self, seed, data_dir=None):
        splits = shortcut_table(self.task, 300, seed, self.agreements, noise=1)[0]
        shifted, test = shortcut_table(self.task, 200, seed + 1, (0.1, 0.1), noise=1)[0].train.values()
        if self.is_scrambled:
            shifted, test = (Environment(torch.randn_like(env.inputs), env.targets.flip(0)) for env in (shifted, test))
        return replace(splits, shifted_val={"shifted": shifted}, test={"reversed": test})
