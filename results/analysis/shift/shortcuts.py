"""What the test for a shortcut found, in words. A sweep and `shiftsweep shift` say it in the same sentences."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from shiftsweep.results.analysis.cells import CellResults
from shiftsweep.results.store.attachments import Shortcut, ShortcutAccount
from shiftsweep.results.store.config import content_id
from shiftsweep.results.store.curves import INFERRED, Curves
from shiftsweep.results.store.records import TrialRecord
from shiftsweep.wording import join_words, list_names

_MAX_SITES = 6
# Below this share of rows in which a rule says what the shortcut does, the reader is told.
_EXACT_ENOUGH = 0.9

Tested = tuple[CellResults, TrialRecord]


def tested_trials(cells: list[CellResults]) -> list[Tested]:
    """A reported trial for each data set and seed, since all of those share one test."""
    found: dict[tuple[str, int], Tested] = {}
    for results in (results for results in cells if results.cell.config.groups):
        data = content_id(results.cell.config.source.identity)
        for seed, record in sorted(results.trials.items()):
            if record.curves.shortcuts is not None:
                found.setdefault((data, seed), (results, record))
    return list(found.values())


def state_test(cells: list[CellResults], rule: str, account: ShortcutAccount | None) -> str:
    """Empty if the groups are not inferred, or no trial has ended. Without `account`, the curves say what they can."""
    if not (tested := tested_trials(cells)):
        return ""
    fallback = f"the rule {rule if rule == 'by_method' else 'worst_group'} selects as train_domain does"
    if not (found := [pair for pair in tested if pair[1].curves.shortcuts]):
        level = tested[0][1].curves.column(INFERRED, "all", "level")
        rate = "" if level is None else f", at a false-alarm rate of {100 * level[0]:g}%"
        return (
            f"No shortcut was found in the training environments{rate}, so {fallback}. "
            "The test misses one that is about equally strong in all of them."
        )
    shortcuts = account.shortcuts if account else _from_curves(found)
    parts = [state_shortcuts(shortcuts)]
    if account:
        parts.append(f"This is from {account.rows}.")
    if len(found) < len(tested):
        parts.append(f"The test found a shortcut {_how_often(found, tested)}. Where it found none, {fallback}.")
    seconds = [pair for pair in found if (pair[1].curves.shortcuts or 0) > 1]
    if len(seconds) < len(tested) and (seconds or len(shortcuts) > 1):
        parts.append(f"The test found a second one {_how_often(seconds, tested)}.")
    return " ".join(parts)


def state_shortcuts(shortcuts: Sequence[Shortcut]) -> str:
    return " ".join(
        sentence
        for number, shortcut in enumerate(shortcuts)
        for sentence in _sentences(shortcut, "A second one was found" if number else "A shortcut was found")
    )


def _sentences(shortcut: Shortcut, start: str) -> Iterator[str]:
    others = shortcut.columns[shortcut.in_rule :]
    if shortcut.rule:
        yield f"{start}: {shortcut.rule}. That holds in {_by_site(shortcut.holds)}."
        if others:
            yield f"{list_names(others)} {'says' if len(others) == 1 else 'say'} much the same."
        if shortcut.agreement < _EXACT_ENOUGH:
            yield f"The rule is rough: it matches the inferred groups in {shortcut.agreement:.0%} of the rows."
        return
    yield f"{start}, which points the right way in {_by_site(shortcut.holds)}."
    if others:
        yield f"No short rule describes it, but it goes most with {list_names(others)}."
    if shortcut.sheet:
        yield "The report shows images where it holds and where it fails."


def _by_site(holds: list[tuple[str, float]]) -> str:
    ordered = sorted(holds, key=lambda pair: -pair[1])
    shown = ordered if len(ordered) <= _MAX_SITES else [ordered[0], ordered[-1]]
    first, *rest = ((f"{share:.0%}", list_names([name])) for name, share in shown)
    text = join_words([f"{first[0]} of the rows at {first[1]}", *(f"{share} at {name}" for share, name in rest)])
    return text if shown is ordered else f"{text}, with the other {len(ordered) - 2:,} in between"


def _from_curves(found: list[Tested]) -> list[Shortcut]:
    """Means over the seeds of one data set, which is one with the most shortcuts."""
    results, record = max(found, key=lambda pair: pair[1].curves.shortcuts or 0)
    alike = [r.curves for _, r in found if r.plan.config.source.identity == record.plan.config.source.identity]

    def share(all_curves: list[Curves], name: str, metric: str) -> float:
        return fmean(1 - column[0] for c in all_curves if (column := c.column(INFERRED, name, metric)) is not None)

    metrics = (f"fail_share_{number + 1}" if number else "fail_share" for number in range(record.curves.shortcuts or 0))
    sites = results.cell.facts.train_envs
    return [Shortcut([(name, share(alike, name, metric)) for name in sites]) for metric in metrics]


def _how_often(found: list[Tested], tested: list[Tested]) -> str:
    if len({record.plan.seed for _, record in tested}) == len(tested):
        return f"with {len(found):,} of the {len(tested):,} seeds"
    sites = dict.fromkeys(name for results, _ in tested for name in results.cell.facts.held_out)
    never = [name for name in sites if all(name not in results.cell.facts.held_out for results, _ in found)]
    is_by_site = len({tuple(results.cell.facts.held_out) for results, _ in tested}) > 1
    unit = f"held-out {'fold' if tested[0][0].cell.facts.site_folds else 'site'}" if is_by_site else "data set"
    text = f"in {len(found):,} of {len(tested):,} cases, each a {unit} and a seed"
    return f"{text}, and in none of those that hold out {list_names(never)}" if found and never else text
