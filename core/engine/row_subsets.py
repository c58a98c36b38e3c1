"""Some of an environment's rows, without reading those that are on disk."""

from dataclasses import replace

import torch

from shiftsweep.core.datasets import Environment, Splits
from shiftsweep.core.seeding import stream


def with_fewer_training_rows(data: Splits, limit: int, seed: int) -> Splits:
    """At most `limit` random rows of each training environment."""

    def cut(name: str, env: Environment) -> Environment:
        if len(env) <= limit:
            return env
        rows = torch.randperm(len(env), generator=stream(seed, "evaluated rows", name))[:limit].sort().values
        return env.take(rows)

    return replace(data, train={name: cut(name, env) for name, env in data.train.items()})
