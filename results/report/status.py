"""How a run stands now, and one of its trials, in words."""

import shlex
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from shiftsweep.errors import InputError
from shiftsweep.names import describe_duration
from shiftsweep.results.analysis.selection import sees_test
from shiftsweep.results.analysis.trial_facts import TrialFacts
from shiftsweep.results.report.run import Run
from shiftsweep.results.store.records import FAILURES, Heartbeat, TrialRecord
from shiftsweep.wording import as_path

_ORDER = ("done", "running", "waiting", "pruned", "diverged", "failed", "timed_out")


@dataclass(frozen=True)
class Standing:
    """`state` is running, finished or stopped. Until it is finished, whoever sees a test score could steer by it.

    `running` has the ids of the trials that workers hold.
    """

    state: str
    counts: dict[str, int]
    share_done: float | None
    seconds_left: float | None
    hides_test: bool
    running: frozenset[str]

    @property
    def headline(self) -> str:
        if self.state != "running":
            return "finished" if self.state == "finished" else "not finished, and not running"
        left = f"about {describe_duration(self.seconds_left)} left" if self.seconds_left else "estimating the time left"
        return f"running, {left}"

    def status_of(self, record: TrialRecord) -> str:
        if record.status != "running" or record.plan.trial_id in self.running:
            return record.status.replace("_", " ")
        return "waiting" if self.state == "running" else "interrupted"

    @property
    def trials(self) -> str:
        return ", ".join(f"{count:,} {status.replace('_', ' ')}" for status, count in self.counts.items())


def find_standing(run: Run, heartbeat: Heartbeat | None) -> Standing:
    current, contents = run.current_records(), run.contents
    counts: Counter[str] = Counter(record.status for record in current)
    state, share, seconds = "finished" if run.is_finished else "stopped", None, None
    running: frozenset[str] = frozenset()
    if heartbeat and heartbeat.is_alive:
        state, share, seconds = "running", heartbeat.share_done, heartbeat.seconds_left
        running = frozenset({*heartbeat.running_ids, *contents.running} - contents.records.keys())
    if heartbeat and state != "finished":
        counts.update(running=len(running), waiting=_trials_left(run, current, heartbeat) - len(running))
    shown = {status: counts[status] for status in _ORDER if counts[status] > 0 or status == "done"}
    return Standing(state, shown, share, seconds, state != "finished" and not sees_test(run.rules[0]), running)


def _trials_left(run: Run, current: list[TrialRecord], heartbeat: Heartbeat) -> int:
    """The heartbeat also counts those that have ended since, and the failed ones that are to be tried again."""
    if heartbeat.ended is None:
        return heartbeat.trials_left
    sound = sum(record.status not in FAILURES for record in run.contents.records.values())
    return heartbeat.ended + heartbeat.trials_left - sound - sum(record.status in FAILURES for record in current)


def match_trial(prefix: str, names: Iterable[str], folder: object) -> str:
    """Any unique start of an id will do."""
    found = [name for name in dict.fromkeys(names) if prefix.strip() and name.startswith(prefix.strip().lower())]
    if len(found) == 1:
        return found[0]
    fault = f"{len(found):,} trial ids begin with {prefix!r}" if found else f"no trial's id begins with {prefix!r}"
    raise InputError(f"{folder}: {fault}; `shiftsweep show {shlex.quote(str(folder))}` lists them")


def trial_commands(run: Run, trial: TrialFacts, shows_test: bool) -> dict[str, str]:
    """By what each does. `export` prints test scores."""
    folder = as_path(run.folder)
    commands = {"Rerun it here, without Ray": f"shiftsweep debug {folder} {trial.trial_id}"}
    config = trial.record.plan.config
    if shows_test and trial.record.status == "done" and trial.role in ("reported", "front") and config.data:
        commands["Export its model"] = f"shiftsweep export {folder} --trial {trial.trial_id} --out model.safetensors"
    return commands
