"""What `export` says of the model that it saved."""

from shiftsweep.core import Splits
from shiftsweep.results.analysis.cells import describe_point
from shiftsweep.results.analysis.selection import RIDGE_RULES, sees_test
from shiftsweep.results.analysis.shift.advice import advise as advise_on_shift
from shiftsweep.results.analysis.shift.findings import stored_findings
from shiftsweep.results.report.run import Run
from shiftsweep.sweeps.deploy.choosing import Choice
from shiftsweep.sweeps.deploy.model_file import ExportedModel
from shiftsweep.wording import list_names

WORST_GROUP = "worst_group_accuracy"


def describe_model(model: ExportedModel, splits: Splits, usage: str) -> str:
    """`usage` says how to call an ONNX file."""
    origin, score = model.origin, splits.task.score_name
    tests = ", ".join(
        f"{scores[score]:.4g} in {name}"
        + (f" (worst group {scores[WORST_GROUP]:.4g})" if WORST_GROUP in scores else "")
        for name, scores in list(origin["test"].items())[:10]
    )
    size = sum(value.numel() for layer in model.layers for value in layer.tensors.values() if value.is_floating_point())
    title = ", ".join([origin["method"], *describe_point(origin["point"])])
    if names := origin.get("solutions"):
        which = f"solution {names[0]}" if len(names) == 1 else f"the mean of the solutions {', '.join(names)}"
    elif members := origin.get("members"):
        which = " + ".join(f"{member['weight']:.0%} {member['method']}" for member in members)
    else:
        which = f"step {origin['step']}"
    lines = [
        f"{title}, seed {origin['seed']}, {which}, selected by {origin['rule']}.",
        f"Trained on {', '.join(list(splits.train)[:20])}. Test {score}: {tests}.",
        f"It has {size:,} numbers.",
    ]
    if codings := model.preprocessing.codings:
        lines[-1] += f" It reads {len(model.needed):,} of the {len(codings):,} columns"
        lines[-1] += f": {', '.join(model.needed)}." if 0 < len(model.needed) <= 20 else "."
    if usage:
        lines.append(usage)
    elif model.model and ":" in model.model["name"]:
        lines.append(f"It needs your code: give `predict` --model {model.model['name']}.")
    return "\n".join(lines)


def advise(run: Run, choice: Choice, rule: str) -> list[str]:
    card, facts, advice = run.contents.attachments.card, choice.results.cell.facts, []
    if sees_test(rule):
        advice.append("OPTIMISTIC: it was selected by its test score")
    elif names := _unheeded_shortcuts(run, choice):
        advice.append(
            f"the report finds the unstable columns {list_names(names)}, and this method does not seek invariance; "
            "if the verdict names another method, give --method"
        )
    elif choice.rivals > 1 and not facts.has_shifted_val and rule not in ("worst_group", *RIDGE_RULES):
        advice.append(
            "validation rows cannot reveal a shortcut that holds at every training site; if the verdict names "
            "another method, give --method"
        )
    if not run.is_finished:
        advice.append("the sweep is not finished, so a missing trial may be better; `shiftsweep run` continues it")
    if card and card.has_leak:
        advice.append("a column seems to leak the target: see the run's data card")
    advice += [warning for warning in (card.warnings if card else ()) if warning.startswith("labels:")]
    return advice


def _unheeded_shortcuts(run: Run, choice: Choice) -> list[str]:
    """With few validation rows, `auto` can miss what the analysis of all rows finds."""
    findings = stored_findings(run.contents.attachments.shift)
    seeks_invariance = not choice.ensemble and choice.record.seeks_invariance
    if findings is None or seeks_invariance or advise_on_shift(findings).method != "invariant":
        return []
    return sorted(relation.column for relation in findings.unstable)
