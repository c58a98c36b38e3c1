"""A copy of all that a step can change, kept on the trial's device."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from shiftsweep.core.engine.replay.recorder import address
from shiftsweep.core.serialization import copy_state
from shiftsweep.core.training.training_loop import TrainingLoop

# The keys that lead to one value of the state.
Path = tuple[Any, ...]


def live_tensors(trainer: TrainingLoop) -> dict[Path, Tensor]:
    return {path: value.detach() for path, value in _leaves(_state(trainer)) if isinstance(value, Tensor)}


def lasting_tensors(trainer: TrainingLoop) -> dict[Path, Tensor]:
    """Without those that are made for each checkpoint, as of a NumPy array."""
    first, second = live_tensors(trainer), live_tensors(trainer)
    return {path: tensor for path, tensor in first.items() if address(tensor) == address(second[path])}


def move_into(trainer: TrainingLoop, homes: Mapping[Path, Tensor]) -> None:
    """Give the tensors that a step has replaced the memory of their forerunners, with the values that are there."""
    for path, value in _leaves(_state(trainer)):
        if path in homes and address(value) != address(homes[path]):
            value.data = homes[path]


class Snapshot:
    def __init__(self, trainer: TrainingLoop) -> None:
        state = _state(trainer)
        self.steps_done = trainer.steps_done
        self._copy = copy_state(state)
        self._tensors = {path: value for path, value in _leaves(self._copy) if isinstance(value, Tensor)}
        first_paths: dict[Any, Path] = {}
        # What replaying cannot change: Python's values, each tensor's shape, and which tensors are one.
        self._layout = {
            path: (value.shape, value.dtype, value.device, first_paths.setdefault(address(value), path))
            if isinstance(value, Tensor)
            else repr(value)
            for path, value in _leaves(state)
        }

    def changed_in_python(self, later: "Snapshot") -> str | None:
        """The name of a part of the state that has changed in more than its tensors' values."""
        paths = (path for path in self._layout | later._layout if self._layout.get(path) != later._layout.get(path))
        return next(map(_describe, paths), None)

    def rewind(self, trainer: TrainingLoop) -> None:
        """Into the tensors that the trainer has now, which must have this one's layout."""
        for path, tensor in live_tensors(trainer).items():
            tensor.copy_(self._tensors[path])
        trainer.move_to(self.steps_done)

    def reload(self, trainer: TrainingLoop) -> None:
        """From any state, even that of a step which broke off."""
        trainer.load(self._copy["learner"], self.steps_done)
        for name, tensor in _model_tensors(trainer).items():
            tensor.detach().copy_(self._copy["model"][name])

    def mismatch(self, expected: "Snapshot", trainer: TrainingLoop, tolerance: float) -> str | None:
        """A part in which the trainer is further from `expected` than `tolerance` times its change since this one.

        Each part is judged whole, since the gradient of a bias before BatchNorm is nothing but rounding. Buffers
        and counts are parts of their own, as they change far more than weights do and would hide a fault in those.
        """
        modules = [trainer.model, *(item for _, item in _leaves(trainer.state) if isinstance(item, nn.Module))]
        buffers = {address(buffer) for module in modules for buffer in module.buffers()}
        by_part: dict[Path, list[Tensor]] = {}
        for path, tensor in live_tensors(trainer).items():
            before, after, found = (
                item.double().nan_to_num().flatten() for item in (self._tensors[path], expected._tensors[path], tensor)
            )
            rounding = 4 * torch.finfo(tensor.dtype).eps if tensor.is_floating_point() else 0
            sizes = torch.stack([found - after, tolerance * (after - before), rounding * after]).square().sum(dim=1)
            part = (*_part(path), tensor.is_floating_point(), address(tensor) in buffers)
            by_part.setdefault(part, []).append(sizes.to(trainer.device))
        totals = torch.stack([torch.stack(sizes).sum(dim=0) for sizes in by_part.values()]).tolist()
        faults = (part for part, (error, *allowed) in zip(by_part, totals, strict=True) if not error <= sum(allowed))
        return next(map(_describe, faults), None)


def _state(trainer: TrainingLoop) -> dict[str, Any]:
    return {"model": _model_tensors(trainer), "learner": trainer.save()}


def _model_tensors(trainer: TrainingLoop) -> dict[str, Tensor]:
    return dict([*trainer.model.named_parameters(), *trainer.model.named_buffers()])


def _leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, (*path, key))
    else:
        yield path, value


def _part(path: Path) -> Path:
    """The model, or one kind of tensor of an optimiser or of a key of the method's state."""
    if path[0] == "model":
        return path[:1]
    return (*path[: 3 if path[1] == "state" else 2], path[-1] if path[-1] in ("step", "exp_avg", "exp_avg_sq") else "")


def _describe(path: Path) -> str:
    if path[:2] == ("learner", "state"):
        return f"state[{path[2]!r}]"
    return "the optimiser's state" if path[:2] == ("learner", "optimizer") else "the model"
