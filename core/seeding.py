"""Random streams addressed by name.

A stream is a function of the trial's seed and of labels such as the step. So a checkpoint needs no
generator state, and drawing from one stream never moves another.
"""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

CPU = torch.device("cpu")


def derive_seed(seed: int, *labels: str | int) -> int:
    digest = hashlib.blake2b(repr((seed, *labels)).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def stream(seed: int, *labels: str | int, device: torch.device = CPU) -> torch.Generator:
    return torch.Generator(device).manual_seed(derive_seed(seed, *labels))


@contextmanager
def global_stream(seed: int, *labels: str | int, device: torch.device = CPU) -> Iterator[None]:
    """Seed the global generators, which initialisers and dropout use, and put them back after."""
    on_cuda = device.type == "cuda"
    with torch.random.fork_rng(devices=[device] if on_cuda else []):
        torch.default_generator.manual_seed(derive_seed(seed, *labels))
        if on_cuda:
            with torch.cuda.device(device):
                torch.cuda.manual_seed(derive_seed(seed, *labels))
        yield


@contextmanager
def all_global_streams(seed: int, *labels: str | int, device: torch.device = CPU) -> Iterator[None]:
    """Those of Python and NumPy too, from which a user's method may draw."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with global_stream(seed, *labels, device=device):
            seed_cpu_streams(seed, *labels)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def seed_cpu_streams(seed: int, *labels: str | int) -> None:
    """For use within `all_global_streams`, which puts them back."""
    derived = derive_seed(seed, *labels)
    random.seed(derived)
    np.random.seed(derived % 2**32)
    torch.default_generator.manual_seed(derived)
