"""Why a trial or a search went wrong, in words, with the setting to try. None of it reads a test score."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # Its parts are slow to import, and this loads each at its first use.

from shiftsweep.results.analysis.cells import CellResults, format_setting
from shiftsweep.results.analysis.search.objective import scored
from shiftsweep.results.analysis.selection import RULES, Flags, needs_folds, rewards_invariance, sees_test, select_step
from shiftsweep.results.analysis.summary import CHANCE_MARGIN
from shiftsweep.results.store.config import RidgeConfig, TrainingConfig
from shiftsweep.results.store.curves import Curves, Floats, error_name, metric_words
from shiftsweep.results.store.records import PENALTY_STARTS, DataFacts, TrialRecord
from shiftsweep.wording import amount, join_words

# Each is a multiple or a share: of the first risk, and of the risk at that step.
_BLOWN_UP, _FITTED, _NEGLIGIBLE = 100, 0.02, 0.01
# Of the first gradient's norm, and of the training risk.
_STILL_STEEP, _OVERFITTED = 0.5, 3
# Over the last quarter of the steps: in a score from 0 to 1, or as a share of any other.
_GAIN, _RELATIVE_GAIN = 0.02, 0.05
_FROM_0_TO_1 = ("accuracy", "balanced_accuracy", "auroc", "average_precision")
# The AUROC above which a model has learned something, whichever class it predicts.
_RANKS_ROWS = 0.6
# How far above chance a constant's accuracy must be to show that one class dominates.
_UNEQUAL_CLASSES = 0.1
_MAX_LINES, _MAX_NAMED = 10, 4
# As in "a lower lr than 0.003": the words, the direction, and the value that the trial had.
_BOUND = re.compile(r"(\b(lower|higher|more) \w+ than )([\d.,e+-]*\d)")
_FEWEST_PROPOSALS, _OUTER_SHARE, _TREND_BY_CHANCE = 5, 0.2, 0.025


@dataclass(frozen=True)
class Diagnosis:
    kind: str
    text: str
    advice: str

    def __str__(self) -> str:
        return f"{self.text} {self.advice}"


# With no record, it is of the cell's search.
Case = tuple[CellResults, TrialRecord | None, Diagnosis]
DiagnoseTrial = Callable[[TrialRecord, DataFacts, str], list[Diagnosis]]


@dataclass(frozen=True)
class Cause:
    """One line of a report. It is of those trials, or else of the search of the row `study`."""

    kind: str
    line: str
    trial_ids: list[str]
    study: str


def diagnose_trial(record: TrialRecord, facts: DataFacts, rule: str) -> list[Diagnosis]:
    """A cause hides what follows from it."""
    if record.status == "diverged":
        return [_diverged(record, f"It diverged: {record.error}.")]
    if record.status not in ("done", "pruned") or not _has_rate(record) or not record.curves.steps:
        return []
    if not (by_environment := record.log.columns("risk", "log")).size:
        return []
    steps, risks = record.log.steps, by_environment.mean(axis=1)
    if risks[-1] > _BLOWN_UP * risks[0] > 0 and steps[0] == 0:
        rise = f"from {amount(risks[0], 3)} to {amount(risks[-1], 3)}"
        return [_diverged(record, f"It diverged: the training risk rose {rise}.")]
    found = _masked_out(record) or _collapsed(record, facts, risks)
    if found or record.status == "pruned":
        return [found] if found else []
    of_penalty = _fitted_too_early(record, steps, risks) or _idle_penalty(record, rule, risks)
    return [item for item in (of_penalty, _still_improving(record, rule)) if item]


def diagnose_search(results: CellResults) -> Iterator[Diagnosis]:
    """Being near an edge is not enough, as a setting that does not matter often is. The score must rise towards it."""
    study, done = results.cell.study, scored(results.outcomes)
    if study is None or results.winner is None or len(done) < _FEWEST_PROPOSALS:
        return
    for name, dimension in results.effective(study.space).items():
        if (best := results.winner.proposal.params.get(name)) is None:
            continue
        having = [outcome for outcome in done if name in outcome.proposal.params]
        place = position_in(dimension, best)
        values, objective_values = [o.proposal.params[name] for o in having], [o.objective_value for o in having]
        if not _is_ordered(dimension) or _OUTER_SHARE < place < 1 - _OUTER_SHARE or len({*values}) < 3:
            continue
        is_high = place > 0.5
        edge = (max if is_high else min)(dimension["values"])
        is_natural_limit = edge == 0 or (edge == 1 and name.rpartition(".")[2] in ("keep", "prune_keep"))
        if is_natural_limit or len({*objective_values}) == 1:
            continue
        trend = scipy.stats.kendalltau(values, objective_values, alternative="greater" if is_high else "less")
        if trend.pvalue < _TREND_BY_CHANCE / len(study.space):
            advice = f"Try a search.space.{name} that goes {'above' if is_high else 'below'} {format_setting(edge)}."
            if name.endswith("penalty_weight") and not is_high and _rewards_a_shortcut(results):
                advice = "Validation rows that share a shortcut reward a weak penalty. Try `groups: inferred`."
            yield Diagnosis(
                "edge_of_range",
                f"The best {name}, {format_setting(best)}, lies at the edge of the searched range, and the score "
                "improves towards that edge.",
                advice,
            )


def _rewards_a_shortcut(results: CellResults) -> bool:
    """Whether its search goes by rows like the training rows, although groups could be inferred."""
    cell = results.cell
    could_infer = not cell.config.groups and len(cell.facts.train_envs) > 1
    return could_infer and not rewards_invariance(cell.studies[0].rule, cell)


def diagnose_run(cells: list[CellResults], rule: str, of_trial: DiagnoseTrial = diagnose_trial) -> Iterator[Case]:
    """Of the searches and the reported trials. A search is expected to try some bad settings."""
    for results in cells:
        yield from ((results, None, item) for item in diagnose_search(results))
        for record in results.trials.values():
            yield from ((results, record, item) for item in of_trial(record, results.cell.facts, rule))


def find_causes(cells: list[CellResults], rule: str, of_trial: DiagnoseTrial = diagnose_trial) -> list[Cause]:
    """One kind can have several causes, which its advice tells apart. Methods that get the same advice share a line."""
    by_method: dict[tuple[str, str, str], list[Case]] = defaultdict(list)
    for case in diagnose_run(cells, rule, of_trial):
        results, record, found = case
        by_method[results.cell.label, found.kind, _BOUND.sub(r"\1", found.advice) if record else found.advice] += [case]
    by_advice: dict[tuple[str, str], list[Case]] = defaultdict(list)
    for (_, kind, _), cases in by_method.items():
        by_advice[kind, _common_advice([found.advice for _, _, found in cases])] += cases
    counts = Counter(results.cell.label for results in cells for _ in results.trials)
    causes = []
    for (kind, advice), cases in by_advice.items():
        labels = list(dict.fromkeys(results.cell.label for results, _, _ in cases))
        results, _, found = cases[0]
        who = join_words(labels) if len(labels) <= _MAX_NAMED else f"{len(labels):,} methods"
        if not (ids := [record.plan.trial_id for _, record, _ in cases if record]):
            who = f"{who}, {len(cases):,} searches. One of them is {results.title}" if cases[1:] else results.title
        elif ids[1:]:
            who += f", {len(ids):,} of {sum(counts[label] for label in labels):,} trials. One of them is {ids[0][:8]}"
        else:
            who += f", trial {ids[0][:8]}"
        causes.append(Cause(kind, f"{who}: {found.text} {advice}", ids, results.title))
    return causes


def _common_advice(advice: list[str]) -> str:
    """With the bounds that hold for all of them: lower than the lowest, and higher than the highest."""
    values = zip(*([bound[3] for bound in _BOUND.finditer(text)] for text in advice), strict=True)

    def furthest(bound: re.Match[str]) -> str:
        pick = min if bound[2] == "lower" else max
        value: str = pick(next(values), key=lambda text: float(text.replace(",", "")))
        return f"{bound[1]}{value}"

    return _BOUND.sub(furthest, advice[0])


def describe_diagnoses(cells: list[CellResults], rule: str) -> list[str]:
    lines = [cause.line for cause in find_causes(cells, rule)]
    if (more := len(lines) - _MAX_LINES) > 0:
        return [*lines[:_MAX_LINES], f"{more:,} more cases: see `shiftsweep ui`, or `Run.diagnoses`."]
    return lines


def position_in(dimension: Mapping[str, Any], value: Any) -> float:
    """From 0 at the low end of a searched range to 1 at its high end."""
    values = dimension["values"]
    if dimension["kind"] == "choice":
        ordered = sorted(values) if _is_ordered(dimension) else values
        return float(ordered.index(value) / (len(values) - 1)) if len(values) > 1 else 0.5
    low, high, value = map(math.log if dimension["kind"] == "log" else float, (*values, value))
    return float((value - low) / (high - low)) if high > low else 0.5


def _is_ordered(dimension: Mapping[str, Any]) -> bool:
    return all(type(value) in (int, float) for value in dimension["values"])


def _has_rate(record: TrialRecord) -> bool:
    return isinstance(record.plan.config, TrainingConfig) and "lr" in record.plan.config.train


def _settings(record: TrialRecord) -> dict[str, Any]:
    config = record.plan.training
    return config.method.settings | config.train | (config.mask or {})


def _penalty_start(record: TrialRecord) -> int | None:
    return max((step for step, name in record.timeline if name == PENALTY_STARTS), default=None)


def _rate_advice(record: TrialRecord) -> str:
    train, start = _settings(record), _penalty_start(record)
    has_begun = start is not None and max(record.log.steps + record.curves.steps, default=0) >= start
    name = "penalty_lr" if has_begun and train.get("penalty_lr") else "lr"
    weight = has_begun and train.get("penalty_weight")
    other = f", or a lower penalty_weight than {format_setting(weight)}" if weight else ""
    return f"a lower {name} than {format_setting(train[name])}{other}"


def _diverged(record: TrialRecord, text: str) -> Diagnosis:
    if isinstance(record.plan.config, RidgeConfig):
        return Diagnosis("diverged", text, "Try a smaller ridge.step_size.")
    advice = _rate_advice(record) if _has_rate(record) else "smaller steps in the method"
    return Diagnosis("diverged", text, f"Try {advice}.")


def _masked_out(record: TrialRecord) -> Diagnosis | None:
    last = zip(record.curves.keys, record.curves.values[-1].tolist(), strict=True)
    empty = [layer for (split, layer, name), value in last if (split, name, value) == ("model", "kept_fraction", 0)]
    if not empty:
        return None
    train = _settings(record)
    advice = "a higher keep" if "keep" in train else "a higher prune_keep" if "prune_keep" in train else "a larger mask"
    more = f" and {len(empty) - 1} more" if len(empty) > 1 else ""
    return Diagnosis("layer_masked_out", f"The mask keeps no weight of the layer {empty[0]}{more}.", f"Try {advice}.")


def _collapsed(record: TrialRecord, facts: DataFacts, risks: Floats) -> Diagnosis | None:
    curves, train = record.curves, _settings(record)
    is_constant, when = curves.is_constant(-1), f"at step {curves.steps[-1]:,}"
    over_chance = _training_accuracy(curves) - facts.chance if facts.chance else math.inf
    # Calibrated outputs may never name a rare class, and are flat if the validation rows bear nothing out.
    # How the model orders its training rows shows through both.
    if record.plan.training.metric and (areas := curves.columns("auroc", "train")[-1]).size:
        if areas.max() >= _RANKS_ROWS:
            return None
        over_chance = float(areas.max()) - 0.5
    if not is_constant and over_chance > CHANCE_MARGIN:
        return None
    slopes = record.log.column("log", "all", "gradient_norm")
    is_as_at_the_start = 0.8 * risks[0] < risks.min() and risks.max() < 1.2 * risks[0]
    if slopes is not None and slopes[-1] > _STILL_STEEP * slopes[0] and is_as_at_the_start:
        text = f"It has hardly begun to learn: {when} its risk and its gradient are much as they were at the start."
        return Diagnosis("still_improving", text, f"Try a higher lr than {format_setting(train['lr'])}, or more steps.")
    if not is_constant and over_chance < -CHANCE_MARGIN and _penalty_start(record) is not None:
        text = f"The penalty overshot: {when} the model does worse than guessing on its training rows."
        return Diagnosis("overshot", text, f"Try {_rate_advice(record)}.")
    how = "predicts the same for nearly every training row" if is_constant else "does no better on its training rows"
    advice = _rate_advice(record) + (", or a lower l2" if train.get("l2") else "")
    if _ranks_rows(curves) and over_chance > _UNEQUAL_CLASSES:
        advice = f"`balance: classes`, as its AUROC shows that it has learned something; or else {advice}"
    return Diagnosis("collapsed", f"The model collapsed to a constant: {when} it {how}.", f"Try {advice}.")


def _training_accuracy(curves: Curves) -> float:
    """In the best environment. With unequal classes a guess is often right, so balanced accuracy counts too.

    It does not if the model ranks the rows well, as a sound one may never predict a rare class.
    """
    plain, balanced = (curves.columns(name, "train")[-1] for name in ("accuracy", "balanced_accuracy"))
    if balanced.size == plain.size and not _ranks_rows(curves):
        return float(np.minimum(plain, balanced).max())
    return float(plain.max())


def _ranks_rows(curves: Curves) -> bool:
    areas = curves.columns("auroc", "val")[-1]
    return bool(areas.size and areas.mean() >= _RANKS_ROWS)


def _fitted_too_early(record: TrialRecord, steps: list[int], risks: Floats) -> Diagnosis | None:
    start, train = _penalty_start(record), _settings(record)
    if not start or start >= train["steps"] or train.get("penalty_weight") == 0:
        return None
    # Three rows, since one batch may be lucky.
    before = risks[np.array(steps) <= start][-3 if train.get("batch_size") else -1 :]
    # Only a row at step 0 is that of the untrained model, whose risk is near 1.
    if not before.size or not before.mean() < _FITTED * (min(risks[0], 1.0) if steps[0] == 0 else 0.5):
        return None
    nearest = np.abs(np.array(record.curves.steps) - start).argmin()
    held, trained = (record.curves.columns("loss", split)[nearest].mean() for split in ("val", "train"))
    if held < _OVERFITTED * trained:  # The task is only easy.
        return None
    return Diagnosis(
        "fitted_before_penalty",
        f"The training risk was already near zero ({amount(before.mean(), 2)}) when the penalty began at step "
        f"{start:,}. A model that fits every row satisfies the penalty, whatever features it uses.",
        "Try fewer warmup_steps, a higher l2, or a smaller model.",
    )


def _idle_penalty(record: TrialRecord, rule: str, risks: Floats) -> Diagnosis | None:
    def because(cause: str, advice: str) -> Diagnosis:
        return Diagnosis("penalty_never_acted", f"The penalty never acted{cause}.", f"Try {advice}.")

    start, train = _penalty_start(record), _settings(record)
    if start is None:
        return None
    if start >= train["steps"]:
        return because(f": the warm-up lasts all {train['steps']:,} steps", "fewer warmup_steps")
    if train.get("penalty_weight") == 0:
        return because(": its weight is 0", "a penalty_weight above 0")
    penalty, weight = (record.log.column("log", "all", name) for name in ("penalty", "penalty_weight"))
    if penalty is not None and weight is not None and not (np.abs(weight * penalty) >= _NEGLIGIBLE * risks).any():
        advice = f"a higher penalty_weight than {format_setting(float(weight[-1]))}"
        return because(f": with its weight, it stayed below {_NEGLIGIBLE:.0%} of the risk", advice)
    selected = None if needs_folds(rule) or sees_test(rule) else select_step(rule, record)
    if selected and (step := record.curves.steps[selected.row]) <= start:
        cause = f" on the selected model: {rule} picks step {step:,}, and the penalty begins after step {start:,}"
        return because(cause, "`select_from: null`, which gives the penalty time to act")
    return None


def _still_improving(record: TrialRecord, rule: str) -> Diagnosis | None:
    curves = record.curves
    is_own = rule in ("train_domain", "by_method") or (rule == "worst_group" and curves.shortcuts is not None)
    objective_values = RULES[rule if is_own else "train_domain" if needs_folds(rule) else "worst_env"].score(curves)
    first = max([0, *(step for step, _ in record.timeline if step < curves.steps[-1])])
    is_earlier = np.array(curves.steps) <= first + 0.75 * (curves.steps[-1] - first)
    if not is_earlier.any() or objective_values.argmax() < len(objective_values) - 1:
        return None
    before, metric = objective_values[is_earlier].max(), record.plan.training.metric or curves.score_name
    gain = objective_values[-1] - before
    if not gain > max(
        _GAIN if metric in _FROM_0_TO_1 else _RELATIVE_GAIN * abs(before), 2 * _noise_of_rows(record, metric)
    ):
        return None
    if _is_overfitting(curves, is_earlier & (np.array(curves.steps) > first)):
        return None
    size = f"{100 * gain:.1f} points" if metric.endswith("accuracy") else amount(gain, 2)
    since = curves.steps[int(is_earlier.sum()) - 1]
    return Diagnosis(
        "still_improving",
        f"It was still improving at the last step: its validation {metric_words(metric)} improved by {size} "
        f"after step {since:,}.",
        f"Try more steps than {curves.steps[-1]:,}.",
    )


def _is_overfitting(curves: Curves, is_earlier: Flags) -> bool:
    """Since some earlier step its training loss fell and its validation loss rose.

    Its score under a shift may then rise all the same, as memorised rows take the place of a shortcut.
    """
    trained, held = (curves.columns("loss", split).mean(axis=1) for split in ("train", "val"))
    return bool((is_earlier & (trained > trained[-1]) & (held < held[-1])).any())


def _noise_of_rows(record: TrialRecord, metric: str) -> float:
    """The standard error of a validation score, where it is known."""
    if (errors := record.curves.columns(error_name(metric), "val")[-1]).size:
        return float(errors.max())
    rows = record.plan.config.source.settings.get("val_size")
    return 0.5 / math.sqrt(rows) if isinstance(rows, int) and rows and metric in _FROM_0_TO_1 else 0.0
