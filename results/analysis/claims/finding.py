"""What a run found, in a few sentences: which method won, by how much, and whether that is only noise."""

from shiftsweep.results.analysis.cells import describe_point
from shiftsweep.results.analysis.claims.comparison import Comparison, Group
from shiftsweep.results.analysis.claims.entries import Entry, Headline
from shiftsweep.results.analysis.site_scores import MEAN, WORST
from shiftsweep.results.analysis.summary import AT_CHANCE, GIVEN_GROUPS, is_optimistic
from shiftsweep.wording import join_words

_MAX_NAMED = 6


def state_finding(comparison: Comparison) -> str:
    """The methods are compared at one grid point. Validation chooses it, so that the lead is not picked by the test."""
    groups = [group for group in comparison.groups if not group.is_detail and group.site != WORST and group.ranking()]
    if not groups:
        has_sites = any(group.site == MEAN for group in comparison.groups)
        return "No method has a result in every test environment yet." if has_sites else "No trial has a result yet."
    group = max(groups, key=_standing)
    first, *others = ranking = group.ranking()
    sentences = [_describe_lead(comparison, group)]
    if others:
        sentences.append(_describe_noise(comparison.headline, group, first, others[0]))
    if len(others) > 1 and not all(test.obstacle for test in group.tests.values()):
        sentences.append(_describe_beaten(group))
    if len(groups) > 1:
        leads = sum(other.ranking()[0].label == first.label for other in groups)
        elsewhere = f", and {first.label} leads at {leads:,} of them" if others else ""
        sentences.append(f"Of the {len(groups):,} grid points, this one scores best under the rule{elsewhere}.")
    if 0 < len(informed := [entry.label for entry in ranking if GIVEN_GROUPS in entry.notes]) < len(ranking):
        sentences.append(f"Only {_listed(informed)} had the true groups to train on.")
    if AT_CHANCE in first.notes:
        sentences.append(f"But {first.label} is {AT_CHANCE}.")
    if any(is_optimistic(entry.notes) for entry in ranking):
        sentences.append("OPTIMISTIC: see the notes of the table.")
    return " ".join(sentences)


def _standing(group: Group) -> tuple[bool, int, float]:
    ranking = group.ranking()
    return not ranking[0].is_oracle, len(ranking), max(group.sign * entry.selection_score for entry in ranking)


def _describe_lead(comparison: Comparison, group: Group) -> str:
    headline, (first, *others) = comparison.headline, group.ranking()
    opening = f"Under the rule {comparison.rule}"
    if not first.is_oracle and any(entry.is_oracle and entry.scores for entry in group.entries.values()):
        opening += " and leaving the oracle aside"
    title = f"mean {headline.title}" if group.site == MEAN else headline.title
    where = f" at {', '.join(describe_point(group.point))}" if group.point else ""
    value = f"{headline.number(first.mean)}%" if headline.is_share else headline.number(first.mean)
    if not others:
        return f"{opening}, the {title} of {first.label}{where} is {value}. No other method has a result."
    gap = abs(first.mean - others[0].mean)
    if not headline.number(gap).strip("0."):
        return f"{opening}, {first.label} and {others[0].label} share the best {title}{where}: {value}."
    lead = f"{headline.amount(gap)} ahead of {others[0].label}"
    return f"{opening}, {first.label} has the best {title}{where}: {value}, which is {lead}."


def _describe_noise(headline: Headline, group: Group, first: Entry, second: Entry) -> str:
    test = group.test(first.label, second.label)
    if test.obstacle:
        return f"That cannot be told from noise ({test.obstacle})."
    low, high = sorted(headline.sign * end for end in test.difference.interval)
    interval = f"over {test.difference.seeds:,} paired {first.unit}s, the lead's 95% interval is "
    interval += f"{headline.number(low, '+')} to {headline.number(high, '+')}"
    if test.is_decided:
        return f"That is beyond the noise: {interval}."
    if low > 0:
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
