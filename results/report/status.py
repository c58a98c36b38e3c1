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
from shiftsweep.results.store.records import Heartbeat, TrialRecord
from shiftsweep.wording import as_path

_ORDER = ("done", "running", "waiting", "pruned", "diverged", "failed", "timed_out")


@dataclass(frozen=True)
class Standing:
    """`state` is running, finished or stopped. Until it is finished, whoever sees a test score could steer by it."""

    state: str
    counts: dict[str, int]
    share_done: float | None
    seconds_left: float | None
    hides_test: bool

    @property
    def headline(self) -> str:
        if self.state != "running":
            return "finished" if self.state == "finished" else "not finished, and not running"
        left = f"about {describe_duration(self.seconds_left)} left" if self.seconds_left else "estimating the time left"
        return f"running, {left}"

    def status_of(self, record: TrialRecord) -> str:
        is_cut_off = record.status == "running" and self.state != "running"
        return "interrupted" if is_cut_off else record.status.replace("_", " ")

    @property
    def trials(self) -> str:
        return ", ".join(f"{count:,} {status.replace('_', ' ')}" for status, count in self.counts.items())


def find_standing(run: Run, heartbeat: Heartbeat | None) -> Standing:
    counts: Counter[str] = Counter(record.status for record in run.current_records())
    state, share, seconds = "finished" if run.is_finished else "stopped", None, None
    if heartbeat and heartbeat.is_alive:
        state, share, seconds = "running", heartbeat.share_done, heartbeat.seconds_left
        left = 0 if run.is_finished and not heartbeat.trials_left > heartbeat.running else heartbeat.trials_left
        counts.update(running=min(left, heartbeat.running), waiting=left - heartbeat.running)
    elif heartbeat and state == "stopped":
        counts["waiting"] = heartbeat.trials_left
    shown = {status: counts[status] for status in _ORDER if counts[status] > 0 or status == "done"}
    return Standing(state, shown, share, seconds, state != "finished" and not sees_test(run.rules[0]))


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
