"""The answer of a run on a user's own data: which model to use, what to expect of it, and how sure that is."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from shiftsweep.errors import InputError
from shiftsweep.names import describe_unknown, find_name
from shiftsweep.results.analysis.auto import Outlook, Recommendation, recommend
from shiftsweep.results.analysis.cells import CellResults, title_of
from shiftsweep.results.analysis.claims.expectation import Expectation, HeldOutScores
from shiftsweep.results.analysis.claims.verdict import warn_of_scores
from shiftsweep.results.analysis.shift.advice import advise
from shiftsweep.results.analysis.shift.findings import Findings
from shiftsweep.results.analysis.site_scores import SiteScores
from shiftsweep.results.store.attachments import Card
from shiftsweep.results.store.curves import metric_words
from shiftsweep.wording import as_argument, counted, list_names

_FEW_SITES = 3
_MANY_STAND_INS = 0.1


@dataclass(frozen=True)
class Answer:
    """Which model to use, and what to expect of it. It prints as its sentences.

    Those are the `choice`, the `outlook`, `both_sides` and the `caveats`. One caveat is `against_shift`, if the choice
    is not of the kind that the analysis of the shift calls for.
    """

    method: str
    """The method's label."""
    recommendation: Recommendation
    expectations: dict[str, Expectation]
    """An `Expectation` for the headline metric and one for the selection metric, by name."""
    beats_constant: bool
    """Whether it is better than predicting a constant."""
    is_held_out: bool
    """False if the expectations say nothing about a new site."""
    choice: str
    outlook: str
    caveats: list[str]
    against_shift: str | None
    both_sides: str | None = None
    """Where something is unstable, the sentence on what a model gains and risks by using it."""
    basis: str = ""
    """How the figures of the outlook were selected."""

    @property
    def headline(self) -> Expectation:
        return next(iter(self.expectations.values()))

    def __str__(self) -> str:
        return " ".join(filter(None, [self.choice, self.outlook, self.both_sides, *self.caveats]))

    def __repr__(self) -> str:
        return f"<Answer: {self}>"


def find_answer(
    cells: list[CellResults], scores: SiteScores, card: Card, shift: Findings | None, method: str | None = None
) -> Answer | None:
    """Without `method`, the scores are those of `auto`, whose choice for each site was made without that site."""
    labels = [results.cell.label for results in cells]
    derived = {series.label.strip("()"): series for series in scores.derived}
    name = "auto" if method is None else find_name(method, labels) or find_name(method.strip("()"), ["auto", *derived])
    if name is None:
        raise InputError(f"--method: {describe_unknown('method', str(method), [*labels, *derived])}")
    is_label = method is not None and name in labels
    recommendation = recommend([r for r in cells if not is_label or r.cell.label == name], scores.rule)
    if recommendation is None:
        return None
    by_title = {series.title: series for series in scores.series}
    own = by_title.get(title_of(recommendation.results))
    is_ensemble = name == "ensemble" and not is_label
    is_constant = _is_constant(recommendation.results) and not is_ensemble
    if (series := own if is_label or is_constant else derived.get(name, own)) is None:
        return None
    facts = [results.cell.facts for results in cells if results.holds_out == scores.is_held_out]
    tested = HeldOutScores(
        series,
        next((by_title.get(title_of(results)) for results in cells if _is_constant(results)), None),
        {environment.name: environment for environment in card.environments},
        {site: item.train_envs for item in facts for site in item.test_envs},
        scores.is_held_out,
    )
    of_groups = ["worst_group_accuracy"] if cells[0].cell.goes_by_given_groups(scores.rule) else []
    metrics = [*of_groups, scores.score, scores.metric]
    expectations = {metric: found for metric in metrics if (found := tested.expect(metric))}
    if not expectations:  # As with the AUROC, where each site has one class.
        if (plain := tested.expect(facts[0].score)) is None:
            return None
        expectations[plain.metric] = plain
    title = name if is_ensemble else title_of(recommendation.results)
    beats_constant = not is_constant and tested.beats_constant()
    data = recommendation.results.cell.config.source.as_section()
    noun = "period" if data.get("period") else "site"
    headline = next(iter(expectations.values()))
    if not beats_constant and not is_constant and headline.is_ahead:
        lead = f"{title} is ahead of a constant prediction, but on these test rows that could be luck."
        choice = lead if is_label or is_ensemble else f"No model is proven worth using: {lead}"
    elif is_label or is_ensemble:
        choice = f"{title} {'beats' if beats_constant else 'does not beat'} a constant prediction."
    elif beats_constant:
        rivals = sum(bool(item.values) for item in scores.series)
        choice = f"Use {title}: {_describe_reason(recommendation, scores, rivals, noun)}."
    elif is_constant:
        choice = "No model is worth using: none did clearly better than a constant prediction."
    elif (
        own and series is not own and (alone := replace(tested, series=own).expect(headline.metric)) and alone.is_ahead
    ):
        choice = (
            f"No model is proven worth using: {title} looks good in hindsight, but a method chosen without the test "
            "rows does not beat a constant prediction."
        )
    else:
        choice = f"No model is worth using: the first choice, {title}, does not beat a constant prediction."
    against_shift = None
    if shift and not is_constant and advise(shift).method == "invariant":
        if is_ensemble or not _seeks_invariance(recommendation.results):
            why = "" if is_label or is_ensemble else _why_not_invariant(cells, recommendation, noun)
            against_shift = _describe_shortcuts(shift, why, noun)
    elif shift and not (shift.shortcuts or is_label or is_ensemble) and _seeks_invariance(recommendation.results):
        against_shift = (
            f"The analysis of the shift sees no need for an invariant method such as {title}, but it tries none, so "
            "go by these scores."
        )
    caveats = [*warn_of_scores(scores, card.has_leak), *_doubts(tested, expectations, beats_constant, noun)]
    caveats += [against_shift] if against_shift else []
    return Answer(
        method=name if is_ensemble else recommendation.results.cell.label,
        recommendation=recommendation,
        expectations=expectations,
        beats_constant=beats_constant,
        is_held_out=scores.is_held_out,
        choice=choice,
        outlook=_describe_outlook(replace(headline, constant=None) if is_constant else headline, scores, noun),
        caveats=caveats,
        against_shift=against_shift,
        both_sides=None if is_ensemble or is_constant else _describe_sides(recommendation, noun),
        basis=_describe_basis(scores, series is derived.get("auto"), noun),
    )


def _is_constant(results: CellResults) -> bool:
    return results.cell.config.method.name == "majority"


def _seeks_invariance(results: CellResults) -> bool:
    return any(record.seeks_invariance for record in results.done)


def _describe_reason(recommendation: Recommendation, scores: SiteScores, rivals: int, noun: str) -> str:
    if rivals < 2:
        return "no other method has a result"
    where = "on the test rows" if scores.rule == "test_peek" else "on validation rows"
    if recommendation.evidence == "held_out_sites":
        are_inner = not {*recommendation.sites} <= {*scores.environments, *scores.folds}
        sites = f"the training {noun}s held out in turn" if are_inner else f"the held-out {noun}s"
        where = f"averaged over validation and {sites}"
    best = f"the best {recommendation.results.cell.selects_by(scores.rule).title} {where}"
    aside = recommendation.set_aside
    among = f"of {counted(rivals - aside, 'ordinary method' if aside else 'method')}, "
    if recommendation.reason == "tied":
        return f"{among if aside else ''}it ties for {best}, and no simpler method does as well"
    if recommendation.reason == "shortcut":
        return f"it can gain more at a {noun} where the shortcut is weak than it gives up at ours"
    if recommendation.reason == "stable_columns":
        return f"some columns mean different things at different {noun}s, and it leaves them out"
    return f"{among}it has {best}"


def _describe_basis(scores: SiteScores, is_auto: bool, noun: str) -> str:
    rows = f"{noun}s that the model was not trained on" if scores.is_held_out else "rows that were set aside"
    text = f"The score is the mean over {scores.error_bar}, on {rows}."
    if scores.is_optimistic:
        return f"{text} It is OPTIMISTIC, as test scores chose the step or the settings."
    text += f" The rule {scores.rule} chose the step of training, and saw no test row."
    if not is_auto:
        return text
    unit = "fold" if scores.folds else noun
    how = f"anew for each {unit}, without its test rows" if len(scores.environments) > 1 else "without the test rows"
    return (
        f"{text} The method was chosen {how}. So this is the score of that choice, auto, and not the best in hindsight."
    )


def _describe_sides(recommendation: Recommendation, noun: str) -> str | None:
    if not (outlooks := recommendation.outlooks):
        return None
    score = recommendation.results.cell.headline

    def scores(of: Callable[[Outlook], float | None]) -> str:
        own, *rival = (_as_text(score.name, of(item) or 0.0) for item in outlooks)
        return "".join([own, *(f" ({title_of(outlooks[1].results)}: {text})" for text in rival)])

    text = f"At a {noun} like ours, its {score.title} is about {scores(lambda item: item.as_usual)}"
    if outlooks[0].if_it_fails is not None:
        text += f", and where the shortcut fails about {scores(lambda item: item.if_it_fails)}, by validation rows."
        if outlooks[0].stand_ins > _MANY_STAND_INS:
            text += (
                " For some classes it fails in too few of those rows, so all of their rows count. That flatters a "
                "model which uses the shortcut."
            )
    else:
        robust = next(title_of(item.results) for item in outlooks if item.is_robust)
        text += f", by validation rows. If the unstable columns fail, {robust} is not affected, as it reads none."
    if outlooks[0].is_robust or len(outlooks) == 1:
        return text
    return f"{text} Our {noun}s give too little evidence for the robust model, so take it if you expect such a failure."


def _describe_outlook(found: Expectation, scores: SiteScores, noun: str) -> str:
    name, count, is_held_out = metric_words(found.metric), len(found.sites), scores.is_held_out
    expected, low, high = (_number(found, value) for value in (found.expected, found.low, found.high))
    constant = "" if found.constant is None else f", against {_number(found, found.constant)} for a constant prediction"
    if is_held_out and count > 1:
        doubt = f"but {count} held-out {noun}s are too few to be sure" if count <= _FEW_SITES else ""
        how = f" in {counted(len(scores.folds), 'fold')}" if scores.folds else ""
        return (
            f"At a new {noun}, expect the {name} to be about {expected}{constant}. Nine {noun}s in ten should fall "
            f"between {low} and {high}, {doubt or f'judging by the {count:,} that were held out{how}'}."
        )
    score = f"the {name} was {expected}{f' (90% range {low} to {high})' if low != high else ''}{constant}"
    if is_held_out:
        return (
            f"At the held-out {noun} {list_names(found.sites)}, {score}. "
            f"One {noun} cannot show how much {noun}s differ, so a new one may fall outside that range."
        )
    return (
        f"On test rows from the training {noun}s, {score}. "
        f"No {noun} was held out, so this says nothing about a new one."
    )


def _doubts(
    tested: HeldOutScores, expectations: dict[str, Expectation], beats_constant: bool, noun: str
) -> Iterator[str]:
    """Where the scores seem to contradict the choice, or cannot carry it."""
    ranking, behind = tested.expect("auroc"), [found for found in expectations.values() if not found.is_ahead]
    if ranking and beats_constant and behind:
        yield (
            f"It ranks rows better than chance (AUROC {ranking.expected:.2f}), but its "
            f"{metric_words(behind[0].metric)} is no better than the constant's, so check its probabilities on "
            f"labelled rows from a new {noun}."
        )
    elif ranking and not beats_constant and not behind and "auroc" not in expectations:
        yield f"Its AUROC, {ranking.expected:.2f}, is not clearly above the 0.50 of chance."
    if tested.is_held_out and max(map(len, tested.trained_on.values())) == 1:
        yield (
            f"Each model was trained on one {noun}, and one training {noun} cannot tell which model carries over to a "
            "new one."
        )


def _describe_shortcuts(shift: Findings, why: str, noun: str) -> str:
    names = sorted(relation.column for relation in shift.unstable)
    remedy = f"compare again with --drop {as_argument(names)}"
    remedy = "export with --method stable_columns" if {*names} & {*shift.words} else remedy
    return (
        f"It may rely on the unstable columns {list_names(names)}, whose effect differs between {noun}s. The analysis "
        f"of the shift calls for an invariant method{why}. To be safe, {remedy}."
    )


def _why_not_invariant(cells: list[CellResults], recommendation: Recommendation, noun: str) -> str:
    if not any(map(_seeks_invariance, cells)):
        return ", but none has a result in this run"
    if recommendation.outlooks:
        return ""
    if recommendation.evidence == "held_out_sites":
        return f", but none did clearly better at the {noun}s that made the choice"
    return ", but the choice rests on validation rows, which reward a shortcut"


def _number(found: Expectation, value: float) -> str:
    """To about the precision that the range allows."""
    return _as_text(found.metric, value, found.high - found.low)


def _as_text(metric: str, value: float, width: float = 1.0) -> str:
    if metric.endswith("accuracy"):
        return f"{value:.{0 if width >= 0.05 else 1}%}"
    if metric in ("auroc", "average_precision"):
        return f"{value:.{2 if width >= 0.02 else 3}f}"
    if not math.isfinite(value):
        return "unknown"
    places = 2 - math.floor(math.log10(abs(value) or 1))
    return f"{value:,.{max(0, places)}f}" if -13 < places < 10 else f"{value:.3g}"
