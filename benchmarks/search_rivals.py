"""The searches that benchmarks/search.py compares ours with, run by their own libraries on the recorded curves."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import optuna
from ray.tune.schedulers import ASHAScheduler
from search_curves import GRID, STEPS, Recorded

# Given a trial, a step and its objective value there, it says whether to stop.
Stopper = Callable[[optuna.Trial, int, float], bool]
_MOST_PROPOSALS = 300


@dataclass(frozen=True)
class Found:
    params: dict[str, Any]
    steps: int
    proposals: int


@dataclass(frozen=True)
class Rival:
    """A proposal trains on the first `seeds` of the search's. No trial is stopped before the step `grace`."""

    sampler: str
    pruner: str | None = None
    seeds: int = 3
    grace: int = STEPS[0]

    @property
    def title(self) -> str:
        pruner = f" + {self.pruner} from step {self.grace}" if self.pruner else ""
        return f"{self.sampler}{pruner}, {self.seeds} seed{'s' * (self.seeds > 1)}"

    def search(
        self,
        recorded: Recorded,
        seeds: list[int],
        repeat: int,
        proposals: int = _MOST_PROPOSALS,
        steps: float = math.inf,
    ) -> Found:
        """It finishes the proposal with which it passes `steps`. As in ours, no step is paid for twice."""
        sampler = (optuna.samplers.TPESampler if self.sampler == "TPE" else optuna.samplers.RandomSampler)(seed=repeat)
        pruner = optuna.pruners.MedianPruner(n_warmup_steps=self.grace)
        study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
        should_stop, paid = self._stopper(), dict[str, int]()
        while len(study.trials) < proposals and self.seeds * sum(paid.values()) < steps:
            trial = study.ask()
            params = {name: trial.suggest_categorical(name, values) for name, values in GRID.items()}
            objective_values = recorded.merits(params, seeds[: self.seeds])
            stops = (
                step
                for step, objective_value in zip(STEPS[:-1], objective_values, strict=False)
                if should_stop(trial, step, objective_value)
            )
            last = next(stops, STEPS[-1])
            paid[repr(params)] = max(last, paid.get(repr(params), 0))
            if last < STEPS[-1]:
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
            else:
                study.tell(trial, objective_values[-1])
        return Found(study.best_params, self.seeds * sum(paid.values()), len(study.trials))

    def _stopper(self) -> Stopper:
        asha = ASHAScheduler("step", "merit", "max", max_t=STEPS[-1], grace_period=self.grace, reduction_factor=3)
        known: dict[int, Any] = {}

        def by_median(trial: optuna.Trial, step: int, objective_value: float) -> bool:
            trial.report(objective_value, step)
            return trial.should_prune()

        def by_asha(trial: optuna.Trial, step: int, objective_value: float) -> bool:
            if trial.number not in known:
                known[trial.number] = SimpleNamespace(trial_id=str(trial.number))
                asha.on_trial_add(None, known[trial.number])
            return bool(
                asha.on_trial_result(None, known[trial.number], {"step": step, "merit": objective_value}) == asha.STOP
            )

        return {"median": by_median, "ASHA": by_asha, None: lambda *_: False}[self.pruner]
