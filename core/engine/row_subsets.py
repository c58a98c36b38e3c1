"""Some of an environment's rows, without reading those that are on disk."""

from dataclasses import replace

import torch
from torch import Tensor

from shiftsweep.core.datasets import Environment, Splits
from shiftsweep.core.datasets.lazy import LazyRows
from shiftsweep.core.seeding import stream


def take_rows(inputs: Tensor | LazyRows, rows: Tensor) -> Tensor | LazyRows:
    return replace(inputs, numbers=inputs.numbers[rows.cpu()]) if isinstance(inputs, LazyRows) else inputs[rows]


def with_fewer_training_rows(data: Splits, limit: int, seed: int) -> Splits:
    """At most `limit` random rows of each training environment."""

    def cut(name: str, env: Environment) -> Environment:
        if len(env) <= limit:
            return env
        rows = torch.randperm(len(env), generator=stream(seed, "evaluated rows", name))[:limit].sort().values
        flipped, attributes = (None if part is None else part[rows] for part in (env.flipped, env.attributes))
        inputs, targets = take_rows(env.inputs, rows), env.targets[rows]
        return replace(env, inputs=inputs, targets=targets, flipped=flipped, attributes=attributes)

    return replace(data, train={name: cut(name, env) for name, env in data.train.items()})
