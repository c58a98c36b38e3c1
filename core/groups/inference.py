"""The search for shortcuts, which reads the training environments alone."""

import torch

from shiftsweep.core.datasets import Splits
from shiftsweep.core.groups.inferred import InferredGroups, classes_of, count_classes
from shiftsweep.core.seeding import stream

_FOLDS, _THRESHOLD = 4, 4.0


def infer_groups(splits: Splits, seed: int) -> InferredGroups:
    """Within each class, a ridge regression of the environment on the inputs, out of fold."""
    train, val = list(splits.train.values()), [splits.val[name] for name in splits.train]
    inputs = torch.cat([env.inputs[:].flatten(1).float().cpu() for env in train + val])
    labels, classes = torch.cat([classes_of(splits, env) for env in train]), count_classes(splits)
    sites = torch.cat([torch.full((len(env),), place) for place, env in enumerate(train)])
    rows, inputs = len(labels), inputs - inputs[: len(labels)].mean(dim=0)
    folds = torch.randperm(len(inputs), generator=stream(seed, "group folds")) % _FOLDS
    best, pointed = 0.0, torch.zeros(len(inputs), 0, dtype=torch.long)
    for site in range(len(train) if len(train) > 2 else len(train) - 1):
        here, scores = (sites == site).float(), torch.zeros(len(inputs), classes)
        for fold in range(_FOLDS):
            weights = []
            for label in range(classes):
                used = (labels == label) & (folds[:rows] != fold)
                centred = inputs[:rows][used] - inputs[:rows][used].mean(dim=0)
                gram = centred.T @ centred
                gram += (0.02 * gram.trace() + 1) * torch.eye(len(gram))
                weights.append(torch.linalg.solve(gram, centred.T @ here[used]))
            scores[folds == fold] = inputs[folds == fold] @ (torch.stack(weights) - torch.stack(weights).mean(0)).T
        found = max((scores.argmax(1), scores.argmin(1)), key=lambda one: int((one[:rows] == labels).sum()))
        holds = (found[:rows] == labels).float()
        z = abs(float(torch.corrcoef(torch.stack([holds, here]))[0, 1].nan_to_num())) * rows**0.5
        if z > max(best, _THRESHOLD):
            pointed = found[:, None]
        best = max(best, z)
    parts = pointed.split([len(env) for env in train + val])
    a, b = (dict(zip(splits.train, some, strict=True)) for some in (parts[: len(train)], parts[len(train) :]))
    return InferredGroups(a, b, float(torch.special.erfc(torch.tensor(best / 2**0.5).double())))
