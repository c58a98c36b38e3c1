"""Small networks that are trained briefly, one without each fold, all in the same matrix products."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from shiftsweep.core.groups.sample import FOLDS, Sample

_WIDTH, _BATCH = 48, 256
_MAX_STEPS, _CHECK_EVERY, _PATIENCE, _CHECKED_ROWS = 240, 12, 2, 3000
_DECAY = 0.1


@dataclass(frozen=True)
class Pilots:
    """Each has one hidden layer. Results have the shape (folds, rows, units)."""

    first: Tensor
    bias: Tensor
    last: Tensor
    intercepts: Tensor

    def hidden(self, inputs: Tensor) -> Tensor:
        return torch.addmm(self.bias, inputs, self.first).relu_().view(len(inputs), FOLDS, -1).transpose(0, 1)

    def out_of_fold(self, inputs: Tensor, folds: Tensor) -> Tensor:
        """Each row's logits, from the network that never saw it."""
        hidden, logits = self.hidden(inputs), inputs.new_empty(len(inputs), self.last.shape[2])
        for fold in range(FOLDS):
            logits[folds == fold] = hidden[fold, folds == fold] @ self.last[fold]
        return logits + self.intercepts[folds]


def fit_pilots(sample: Sample, targets: Tensor, outputs: int, strata: Tensor, random: torch.Generator) -> Pilots:
    """To predict `targets`, with an intercept for each of the `strata`. The result has their mean.

    They stop where the loss out of fold is lowest, so with nothing to learn they give the rates.
    """
    inputs, learns = sample.inputs, sample.learns
    (rows, width), count = inputs.shape, int(strata.max()) + 1
    rates = (strata * outputs + targets).bincount(minlength=count * outputs).view(count, outputs).float()
    shapes = [(width, FOLDS * _WIDTH), (FOLDS * _WIDTH,), (FOLDS, _WIDTH, outputs), (FOLDS, count, outputs)]
    sizes = [torch.Size(shape).numel() for shape in shapes]

    def unpacked(flat: Tensor) -> list[Tensor]:
        return [part.view(shape) for part, shape in zip(flat.split(sizes), shapes, strict=True)]

    def network(flat: Tensor, intercepts: Tensor | None = None) -> Pilots:
        first, bias, last, _ = unpacked(flat)
        return Pilots(first, bias, last, flat.new_zeros(FOLDS, outputs) if intercepts is None else intercepts)

    def loss_of(flat: Tensor) -> float:
        folds, own = sample.folds[checked], strata[checked]
        logits = network(flat).out_of_fold(inputs[checked], folds) + (unpacked(flat)[3] + prior)[folds, own]
        return float(functional.cross_entropy(logits, targets[checked]))

    prior = (rates + 0.5).log()
    weights, gradient, momentum, squares = inputs.new_zeros(4, sum(sizes))
    (first, bias, last, offsets), steps = unpacked(weights), unpacked(gradient)
    first.normal_(0, 0.5 * width**-0.5, generator=random)
    bias.normal_(0, 0.3, generator=random)
    rate = torch.full_like(weights, 0.02)
    unpacked(rate)[0].fill_(min(0.02, 0.1 * width**-0.5))
    checked = torch.randperm(rows, generator=random)[:_CHECKED_ROWS]
    average, best, waited = weights.clone(), weights.clone(), 0
    lowest, current = loss_of(best), network(weights)
    for step, batch in enumerate(torch.randint(rows, (_MAX_STEPS, _BATCH), generator=random), 1):
        # By hand, which for networks this small takes half the time of autograd and an optimizer.
        seen, own = inputs[batch], strata[batch]
        hidden = current.hidden(seen)
        errors = torch.baddbmm(offsets[:, own] + prior[own], hidden, last).mT.contiguous().softmax(dim=1).mT
        errors = (errors - functional.one_hot(targets[batch], outputs)) * learns[:, batch, None]
        back = (errors @ last.mT).mul_(hidden.sign()).transpose(0, 1).reshape(_BATCH, -1)
        torch.mm(seen.T, back, out=steps[0])
        torch.sum(back, dim=0, out=steps[1])
        torch.bmm(hidden.mT, errors, out=steps[2])
        steps[3].zero_().index_add_(1, own, errors)
        momentum.lerp_(gradient, max(0.2, 1 / step))
        squares.lerp_(gradient.square(), max(0.02, 1 / step))
        weights.addcmul_(rate, (momentum / (squares + 1e-6).sqrt_()).add_(weights, alpha=_DECAY), value=-1)
        average.lerp_(weights, max(0.05, 3 / (step + 2)))
        if step % _CHECK_EVERY == 0:
            loss = loss_of(average)
            waited = 0 if loss < lowest - 5e-4 else waited + 1
            if loss < lowest:
                lowest, best = loss, average.clone()
            if waited >= _PATIENCE:
                break
    return network(best, (unpacked(best)[3] + prior)[:, strata].mean(dim=1))
