"""Data sets and models that tests name as `plugins:Name`, as a user would name their own."""

import ctypes
import os
import signal
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import nn

from shiftsweep.core import MLP, ColoredDigits, Environment, Splits, Task


@dataclass(frozen=True)
class Blobs:
    """Column 0 carries the target everywhere. Column 1 agrees with it in training and not in the test."""

    kind: str = "binary"
    environments: int = 2
    rows: int = 60

    def build(self, seed, data_dir=None):
        random = torch.Generator().manual_seed(seed)
        classes = {"binary": 2, "multiclass": 3, "regression": 5}[self.kind]

        def environment(shortcut):
            targets = torch.randint(classes, (self.rows,), generator=random)
            inputs = 0.5 * torch.randn(self.rows, 4, generator=random)
            centred = targets - (classes - 1) / 2
            inputs[:, 0] += 2 * centred
            inputs[:, 1] += shortcut * centred
            return Environment(inputs, centred.float() if self.kind == "regression" else targets)

        names = [f"site{index}" for index in range(self.environments)]
        return Splits(
            task=Task(self.kind, 3 if self.kind == "multiclass" else 1),
            train={name: environment(1 / (1 + index)) for index, name in enumerate(names)},
            val={name: environment(1 / (1 + index)) for index, name in enumerate(names)},
            test={"new": environment(-1)},
        )


def with_attributes(data):
    """The sign of column 1."""
    return data.map(lambda env: replace(env, offered_attributes=(env.inputs[:, 1] > 0).long()))


@dataclass(frozen=True, kw_only=True)
class ScrambledDigits(ColoredDigits):
    """ColoredDigits with random test labels."""

    def build(self, seed, data_dir=None):
        splits = super().build(seed, data_dir)
        random = torch.Generator().manual_seed(seed)
        test = {
            name: replace(env, targets=torch.randint(2, env.targets.shape, generator=random))
            for name, env in splits.test.items()
        }
        return replace(splits, test=test)


class _Hook(nn.Module):
    def __init__(self, settings):
        super().__init__()
        self.settings = settings
        self.register_buffer("steps", torch.tensor(0))

    def forward(self, inputs):
        if not self.training:
            return inputs
        self.steps += 1
        settings, step = self.settings, int(self.steps)
        time.sleep(float(os.environ.get("PLUGIN_STEP_SECONDS", settings.step_seconds)))
        if settings.fault == "outage" and Path("outage").exists():
            raise OSError(f"no answer at step {step}")
        if step == settings.fault_step and (settings.once is None or _take(Path(settings.once))):
            if settings.fault == "raise":
                raise RuntimeError("the <b>flux</b> capacitor broke\nsecond line")
            end_badly(settings.fault)
            if settings.fault == "nan":
                return inputs * float("nan")
        return inputs


def end_badly(fault):
    if fault in ("exit", "quit", "crash", "hang"):
        print(f"about to {fault} \x1b[2J")
    if fault == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if fault == "exit":
        os._exit(3)
    if fault == "quit":
        sys.exit("no licence")
    if fault == "crash":
        ctypes.string_at(0)
    if fault == "hang":
        Path("hanging").touch()
        ctypes.PyDLL(None).sleep(3600)  # No other thread of Python runs meanwhile.
    if fault == "cuda" or hasattr(torch, "is_broken"):
        torch.is_broken = True
        raise RuntimeError("CUDA error: device-side assert triggered")


def _take(flag):
    try:
        flag.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


@dataclass(frozen=True)
class Faulty:
    """An MLP with dropout that raises, dies or turns NaN at a step; only once if `once` names a flag file."""

    width: int = 8
    fault: str = "none"
    fault_step: int = 12
    once: str | None = None
    step_seconds: float = 0.0

    def build(self, input_shape, outputs):
        return nn.Sequential(_Hook(self), nn.Dropout(0.1), MLP(self.width).build(input_shape, outputs))


class _TiedConvolutions(nn.Module):
    def __init__(self, channels, outputs):
        super().__init__()
        self.stem = nn.Conv2d(channels, 4, 3, padding=1)
        self.norm = nn.BatchNorm2d(4)
        self.first = nn.Conv2d(4, 4, 3, padding=1)
        self.second = nn.Conv2d(4, 4, 3, padding=1)
        self.second.weight = self.first.weight
        self.dropout = nn.Dropout(0.1)
        self.head = nn.Linear(4 * 8 * 8, outputs)

    def forward(self, inputs):
        hidden = self.norm(self.stem(inputs)).relu()
        hidden = self.second(self.first(hidden).relu()).relu()
        return self.head(self.dropout(hidden.flatten(1)))


@dataclass(frozen=True)
class TiedConvNet:
    def build(self, input_shape, outputs):
        return _TiedConvolutions(input_shape[0], outputs)


@dataclass(frozen=True)
class WithSparsity(Faulty):
    sparsity: float = 0.0
