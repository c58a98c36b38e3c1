"""What `export` says of the model that it saved."""

from collections.abc import Iterator
from typing import Any

from shiftsweep.names import LIVE
from shiftsweep.results.analysis.cells import describe_point
from shiftsweep.results.analysis.claims.answer import Answer
from shiftsweep.results.analysis.selection import sees_test
from shiftsweep.results.report.run import Run
from shiftsweep.results.store.curves import Score
from shiftsweep.sweeps.deploy.model_file import ExportedModel
from shiftsweep.wording import counted, first_few, list_names

WORST_GROUP = "worst_group_accuracy"
# A class is rare below the first share of an even part of the rows, and neglected below the second recall.
_RARE_SHARE, _LOW_RECALL = 0.4, 0.25


def describe_model(model: ExportedModel, usage: str) -> str:
    """`usage` says how to call an ONNX file."""
    origin = model.origin
    lines = [_describe_selection(origin), _describe_training(origin, Score.built_in(model.task.score_name))]
    if "outlook" in origin:
        lines.append(origin["outlook"])
    if calibration := origin.get("calibration"):
        lines.append(f"Its probabilities are calibrated on {calibration['rows']:,} {calibration['source']}.")
    if model.decision.floor is not None:
        lines.append("It predicts no value below 0, as training had none.")
    if origin.get("decision", {}).get("asked"):
        lines.append(_describe_decision(origin["decision"]))
    size = sum(value.numel() for layer in model.layers for value in layer.tensors.values() if value.is_floating_point())
    lines.append(f"It has {size:,} numbers.")
    if codings := model.preprocessing.codings:
        lines[-1] += f" It reads {len(model.needed):,} of the {len(codings):,} columns"
        lines[-1] += f": {', '.join(model.needed)}." if 0 < len(model.needed) <= 20 else "."
    if words := sum(len(encoder.levels) for encoder in codings if encoder.has_ngrams and encoder.name in model.needed):
        lines[-1] += f" The file lists {words:,} words, beginnings and pairs of words from the training texts."
    if usage:
        lines.append(usage)
    elif model.model and model.model["name"].startswith(LIVE):
        lines.append(f"To predict, {describe_live_model(model.model['name'])}.")
    elif model.model and ":" in model.model["name"]:
        lines.append(f"It needs your code: give `predict` --model {model.model['name']}.")
    return "\n".join(lines)


def describe_live_model(name: str) -> str:
    return f"it needs your {name.removeprefix(LIVE)}: give that as `model=` in Python, or as --model module:object"


def _describe_selection(origin: dict[str, Any]) -> str:
    title = ", ".join([origin["method"], *describe_point(origin["point"])])
    if names := origin.get("solutions"):
        which = f"solution {names[0]}" if len(names) == 1 else f"the mean of the solutions {', '.join(names)}"
    elif members := origin.get("members"):
        which = " + ".join(f"{member['weight']:.0%} {member['method']}" for member in members)
    elif origin["step"] == 1:  # A baseline has no other.
        return f"{title}, seed {origin['seed']}."
    else:
        which = f"step {origin['step']}"
    return f"{title}, seed {origin['seed']}, {which}, selected by {origin['rule']}."


def _describe_training(origin: dict[str, Any], score: Score) -> str:
    rows, usable, sites = origin["train_rows"], origin["usable_rows"], ", ".join(first_few(origin["train_envs"], 20))
    if rows == usable:
        return f"Refitted on all {counted(rows, 'usable row')}, from {sites}."
    share = f"{rows:,} of the {usable:,} usable rows" if usable else counted(rows, "row")
    if origin["refitted"]:
        return f"Refitted on {share}, from {sites}. The method needs the others as validation rows."
    tests = ", ".join(
        f"{score.format(scores[score.name])} in {name}"
        + (f" (worst group {Score.built_in(WORST_GROUP).format(scores[WORST_GROUP])})" if WORST_GROUP in scores else "")
        for name, scores in list(origin["test"].items())[:10]
    )
    under = ", without the new threshold" if origin.get("decision", {}).get("asked") else ""
    return f"Trained on {share}, from {sites}. Test {score.title}{under}: {tests}."


def _describe_decision(decision: dict[str, Any]) -> str:
    positive = list_names([decision["positive"]])
    rule = f"It weighs the classes' probabilities before it decides. For {positive}"
    if decision["threshold"] is not None:
        rule = f"It predicts {positive} above a probability of {decision['threshold']:.3g}. For that class"
    shares = " and ".join(_describe_shares(decision)) or "nothing, as there is no such row to judge by"
    return (
        f"{rule}, which has {decision['positive_rate']:.1%} of the rows, expect {shares}. These are 90% intervals for "
        f"rows like those of training, from {counted(decision['positive_rows'], 'row')} of it among the "
        f"{decision['measured_on']}."
    )


def _describe_shares(decision: dict[str, Any]) -> Iterator[str]:
    for name in ("recall", "precision"):
        if share := decision[name]:
            yield f"a {name} of {share['expected']:.2f} ({share['low']:.2f} to {share['high']:.2f})"


def advise(run: Run, model: ExportedModel, answer: Answer | None, rule: str) -> list[str]:
    card, advice = run.contents.attachments.card, []
    if answer:
        advice += answer.caveats if answer.beats_constant else [answer.choice, *answer.caveats]
    elif sees_test(rule):
        advice.append("OPTIMISTIC: it was selected by its test score")
    if card and card.has_leak and not answer:
        advice.append("a column seems to leak the target: see the run's data card")
    if (decision := model.origin.get("decision")) and not decision["asked"] and decision["recall"]:
        rate, recall = decision["positive_rate"], decision["recall"]["expected"]
        if rate < _RARE_SHARE / len(model.target.classes) and recall < _LOW_RECALL:
            advice.append(
                f"only {rate:.1%} of the rows are {list_names([decision['positive']])}, so `prediction` names just "
                f"{recall:.0%} of those; use the probabilities, or set a threshold with --recall, --precision or --cost"
            )
    if not run.is_finished:
        advice.append("the sweep is not finished, so a missing trial may be better; `shiftsweep run` continues it")
    return advice + [warning for warning in (card.warnings if card else ()) if warning.startswith("labels:")]
