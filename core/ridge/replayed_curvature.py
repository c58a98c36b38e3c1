"""The Hessian's products at one point after another, replayed. On a GPU each is then one launch, and not hundreds."""

import math
import warnings
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from shiftsweep.core.engine.replay.graphs import Replayer, make_replayer
from shiftsweep.core.engine.replay.python_state import PythonState, Reach, global_draws
from shiftsweep.core.engine.replay.recorder import Recorder
from shiftsweep.core.engine.replay.streams import TrialStream
from shiftsweep.core.ridge.curvature import Curvature, Loss, hessian_product, live_gradient
from shiftsweep.core.ridge.problem import Problem
from shiftsweep.core.seeding import global_stream, stream
from shiftsweep.core.step_inputs import NotStaticError
from shiftsweep.errors import one_line

# The kinds of device on which a replay is faster.
REPLAYING_DEVICES = {"cuda"}
_TOLERANCE = 1e-3
# Lanczos steps between two looks at the result. Those after it has converged are wasted.
_PRODUCTS_AT_ONCE = 4


@dataclass(frozen=True)
class _Replays:
    """`at` gives the loss and the gradient at `theta`, and `times` the product with `vector` there."""

    theta: Tensor
    vector: Tensor
    at: Replayer
    times: Replayer
    python: PythonState


class Curvatures:
    """Called with a point, it gives the `Curvature` there, which holds until the next call."""

    def __init__(self, loss: Loss, may_replay: bool) -> None:
        self._loss = loss
        self._may_replay = may_replay
        self._replays: _Replays | None = None
        self._reach = Reach({"the loss": loss}, idle={Problem: ("__init__",), nn.Module: ("__init__",)})

    def __call__(self, theta: Tensor) -> Curvature:
        if replays := self._valid_replays():
            return _ReplayedCurvature(replays, theta)
        if not self._may_replay or theta.device.type not in REPLAYING_DEVICES:
            return Curvature(self._loss, theta)
        python, draws = PythonState(self._reach), global_draws()
        plain = Curvature(self._loss, theta)
        if not plain.gradient.isfinite().all():
            return plain
        self._may_replay = False
        try:
            if global_draws() != draws:
                raise NotStaticError("the loss draws random numbers")
            self._require_unchanged(python)
            # A loss that draws from torch is found only now, and must not move the draws that follow.
            with global_stream(0, "check", device=theta.device):
                replays = _record(self._loss, theta, python)
                _check(_ReplayedCurvature(replays, theta), plain)
        except Exception as error:
            _warn(error)
            plain.products = 0
            return plain
        self._replays = replays
        return _ReplayedCurvature(replays, theta)

    def were_right(self, theta: Tensor) -> bool:
        """Whether replays of a user's loss still match that loss at `theta`. If not, no more are given."""
        replays = self._valid_replays()
        if not replays or not replays.python.has_users_code:
            return True
        try:
            with global_stream(0, "check", device=theta.device):
                plain = Curvature(self._loss, theta)
                if plain.gradient.isfinite().all():
                    _check(_ReplayedCurvature(replays, theta), plain)
        except NotStaticError as error:
            _warn(error)
            self._replays = None
        return self._replays is not None

    def _valid_replays(self) -> _Replays | None:
        """The problem's other functions run between two calls, and may change what its loss reads."""
        if self._replays and self._replays.python.has_users_code:
            try:
                self._require_unchanged(self._replays.python)
            except NotStaticError as error:
                _warn(error)
                self._replays = None
        return self._replays

    def _require_unchanged(self, python: PythonState) -> None:
        if python.obstacle:
            raise NotStaticError(python.obstacle)
        if changed := python.changed(PythonState(self._reach)):
            raise NotStaticError(f"{changed} changes in Python")


class _ReplayedCurvature(Curvature):
    products_at_once = _PRODUCTS_AT_ONCE

    def __init__(self, replays: _Replays, theta: Tensor) -> None:
        self._replays = replays
        self.theta = theta.detach()
        replays.theta.copy_(self.theta)
        value, gradient, *_ = replays.at()
        self.loss, self.gradient, self.products = float(value), gradient.clone(), 0

    def __call__(self, vector: Tensor) -> Tensor:
        self.products += 1
        self._replays.vector.copy_(vector)
        return self._replays.times()[0].clone()


def _record(loss: Loss, start: Tensor, python: PythonState) -> _Replays:
    device, theta, vector = start.device, start.detach().clone().requires_grad_(), torch.zeros_like(start.detach())
    first, second = Recorder(device), Recorder(device)
    with first.recording():
        value, gradient = live_gradient(loss, theta)
    with second.recording():
        product = hessian_product(gradient, theta, vector)
    times = second.trace([product])
    # The product reads what the gradient's pass saved, so the first trace hands all of that on.
    at = first.trace([value, gradient, *times.inputs.values()])
    if at.is_random:
        raise NotStaticError("the loss draws random numbers")
    saved: list[Tensor] = []

    def run_at() -> list[Tensor]:
        found = at.run()
        saved[:] = found[2:]
        return found

    trial_stream = TrialStream(device)
    replay_at = make_replayer(run_at, False, device, trial_stream)
    replay_at()
    replay_times = make_replayer(lambda: times.run(saved), False, device, trial_stream)
    return _Replays(theta.detach(), vector, replay_at, replay_times, python)


def _warn(error: Exception) -> None:
    cause = str(error) if isinstance(error, NotStaticError) else one_line(error)
    warnings.warn(f"the Hessian's products are not replayed, which is slower: {cause}", stacklevel=3)


def _check(replayed: Curvature, plain: Curvature) -> None:
    if not math.isclose(replayed.loss, plain.loss, rel_tol=_TOLERANCE, abs_tol=1e-7):
        raise NotStaticError("a replayed loss differs from the loss itself")
    vector = torch.randn(len(plain.gradient), generator=stream(0, "check")).to(plain.gradient)
    for found, expected in ((replayed.gradient, plain.gradient), (replayed(vector), plain(vector))):
        if not (found - expected).norm() <= _TOLERANCE * expected.norm() + 1e-12:
            raise NotStaticError("a replayed product differs from the product itself")
