"""What a run found: the method that its rule chose, its test score, and how that compares with the others'."""

from typing import Any

from shiftsweep.results.analysis.cells import describe_point
from shiftsweep.results.analysis.claims.comparison import Comparison, Group
from shiftsweep.results.analysis.claims.entries import Entry, Headline
from shiftsweep.results.analysis.site_scores import MEAN, WORST
from shiftsweep.results.analysis.summary import AT_CHANCE, GIVEN_GROUPS, is_optimistic
from shiftsweep.wording import join_words

_MAX_NAMED = 6


def state_finding(comparison: Comparison, label: str, point: dict[str, Any], basis: str) -> str:
    """Of the method `label` at the grid `point`, which were chosen on that `basis`."""
    groups = [group for group in comparison.groups if not group.is_detail and group.site != WORST and group.ranking()]
    places = (group for group in groups for entry in group.ranking() if (entry.label, entry.point) == (label, point))
    if (group := next(places, None)) is None:
        return f"So far the rule {comparison.rule} chooses {label}, which has no result in some test environment yet."
    first, ranking = group.entries[label], group.ranking()
    others = [entry for entry in ranking if entry is not first]
    sentences = [
        _describe_choice(comparison, group, first, len(groups), basis),
        _describe_score(comparison, group, first, others),
    ]
    if others:
        sentences.append(_describe_noise(comparison.headline, group, first, others[0]))
    if len(others) > 1 and not all(test.obstacle for test in group.tests.values()):
        sentences.append(_describe_beaten(group))
    if 0 < len(informed := [entry.label for entry in ranking if GIVEN_GROUPS in entry.notes]) < len(ranking):
        sentences.append(f"Only {_listed(informed)} had the true groups to train on.")
    if AT_CHANCE in first.notes:
        sentences.append(f"But {first.label} is {AT_CHANCE}.")
    if any(is_optimistic(entry.notes) for entry in ranking):
        sentences.append("OPTIMISTIC: see the notes of the table.")
    return " ".join(sentences)


def _describe_choice(comparison: Comparison, group: Group, first: Entry, points: int, basis: str) -> str:
    opening = "The rule"
    if not first.is_oracle and any(entry.is_oracle and entry.scores for entry in group.entries.values()):
        opening = "Leaving the oracle aside, the rule"
    where = f" at {', '.join(describe_point(group.point))}" if group.point else ""
    among = f" (one of {points:,} grid points)" if points > 1 else ""
    return f"{opening} {comparison.rule} chooses {first.label}{where}{among} by {basis}."


def _describe_score(comparison: Comparison, group: Group, first: Entry, others: list[Entry]) -> str:
    headline = comparison.headline
    title = f"mean {headline.title}" if group.site == MEAN else headline.title
    score = f"Its {title} is {headline.number(first.mean)}{'%' if headline.is_share else ''}"
    if not others:
        return f"{score}. No other method has a result."
    lead = headline.sign * (first.mean - others[0].mean)
    rival = others[0].label + (", the best of the others" if len(others) > 1 else "")
    if not headline.number(abs(lead)).strip("0."):
        return f"{score}, the same as that of {rival}."
    return f"{score}, which is {headline.amount(abs(lead))} {'ahead of' if lead > 0 else 'behind'} {rival}."


def _describe_noise(headline: Headline, group: Group, first: Entry, second: Entry) -> str:
    test = group.test(first.label, second.label)
    if test.obstacle:
        return f"That cannot be told from noise ({test.obstacle})."
    low, high = sorted(headline.sign * end for end in test.difference.interval)
    interval = f"over {test.difference.seeds:,} paired {first.unit}s, the difference's 95% interval is "
    interval += f"{headline.number(low, '+')} to {headline.number(high, '+')}"
    if test.is_decided:
        return f"That is beyond the noise: {interval}."
    if low > 0 or high < 0:
        return f"That is within the noise once the other comparisons are allowed for, though {interval}."
    return f"That is within the noise: {interval}."


def _describe_beaten(group: Group) -> str:
    """Names the beaten or the unbeaten, whichever are fewer."""
    labels, unbeaten = [entry.label for entry in group.ranking()], group.unbeaten()
    beaten = [label for label in labels if label not in unbeaten]
    if not beaten:
        return f"None of the {len(labels):,} methods beats another by more than the noise."
    if len(beaten) < len(unbeaten):
        who = f"only {_listed(beaten)} {'is' if len(beaten) == 1 else 'are'}"
    else:
        who = f"all but {_listed(unbeaten)} are"
    return f"Of the {len(labels):,} methods, {who} beaten by more than the noise."


def _listed(labels: list[str]) -> str:
    if len(labels) > _MAX_NAMED:
        labels = [*labels[: _MAX_NAMED - 1], f"{len(labels) - _MAX_NAMED + 1:,} more"]
    return join_words(labels)
