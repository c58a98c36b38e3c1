"""Zero-shot coordination: what independent runs earn together when they agree only on a fingerprint."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shiftsweep.results.analysis.cells import CellResults
from shiftsweep.results.analysis.summary import Estimate
from shiftsweep.results.store.curves import Floats
from shiftsweep.results.store.records import RidgeRecord

MIN_RUNS = 4
# With fewer, a fingerprint that lands on equal levers by luck can win.
TRUSTED_RUNS = 25


@dataclass(frozen=True)
class CrossPlay:
    """`scores` has each fingerprint's mean over all pairs of runs, and `payoffs` the best one's pairs."""

    estimate: Estimate
    scores: dict[str, float]
    best: str
    payoffs: Floats
    notes: list[str]


def summarize_cross_play(runs: list[RidgeRecord]) -> CrossPlay | None:
    """Each pair of runs plays the fingerprint that did best among the other runs, so no pair picks its own.

    A run that lacks a fingerprint earns nothing with it.
    """
    strategies: dict[str, Floats] = {}
    for index, run in enumerate(runs):
        for ride in run.rides:
            if ride["strategy"] is not None:
                shape = (len(runs), len(ride["strategy"]))
                strategies.setdefault(ride["fingerprint"], np.zeros(shape))[index] = ride["strategy"]
    count = len(runs)
    if not strategies or count < MIN_RUNS:
        return None
    scores, leading, earned = {}, np.full((count, count), -np.inf), np.zeros((count, count))
    for fingerprint, vectors in strategies.items():
        payoffs = vectors @ vectors.T
        np.fill_diagonal(payoffs, 0)
        by_run = payoffs.sum(axis=1)
        scores[fingerprint] = float(by_run.sum() / (count * (count - 1)))
        among_others = by_run.sum() - 2 * (by_run[:, None] + by_run[None, :] - payoffs)
        earned = np.where(among_others > leading, payoffs, earned)
        leading = np.maximum(leading, among_others)
    means = earned.sum(axis=1) / (count - 1)
    # Every run is in many pairs. This is the standard error of such a U-statistic.
    estimate = Estimate(float(means.mean()), 2 * float(means.std(ddof=1)) / math.sqrt(count), count)
    best = max(scores, key=scores.__getitem__)
    notes = [
        "cross-play: each pair of runs plays the fingerprint that is best among the others",
        f"over all pairs, the best fingerprint is {best}",
    ]
    if count < TRUSTED_RUNS:
        notes.append(f"with fewer than {TRUSTED_RUNS} runs a lucky fingerprint can win the cross-play")
    return CrossPlay(estimate, scores, best, strategies[best] @ strategies[best].T, notes)


def state_cross_play(cells: Sequence[CellResults]) -> str:
    """Who earns the most, or nothing if no runs were paired."""
    played = [(found.estimate, item.title) for item in cells if (found := summarize_cross_play(item.ridge_searches))]
    if not played:
        return ""
    played.sort(key=lambda pair: -pair[0].mean)
    (first, winner), *others = played
    text = f"In cross-play, independent runs of {winner} earn {first.mean:.3f}"
    if others:
        second, rival = others[0]
        text += f", against {second.mean:.3f} for {rival}" + (", the best of the others" if len(others) > 1 else "")
    if any(len(item.ridge_searches) < TRUSTED_RUNS for item in cells):
        text += f". With fewer than {TRUSTED_RUNS} runs, luck can decide that"
    return f"{text}."
