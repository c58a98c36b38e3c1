"""What the batch script runs: it starts Ray and the driver, takes Slurm's signals, and requeues the job.

Slurm sends SIGUSR1 before the time limit, and SIGTERM when the job is pre-empted or cancelled.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress
from dataclasses import asdict
from types import FrameType

from shiftsweep.errors import InputError, SweepError, scrub
from shiftsweep.results.store.places import locate
from shiftsweep.sweeps.cluster.bulletins import post, split_log
from shiftsweep.sweeps.cluster.entry import INTERRUPTED, LIMIT_REACHED
from shiftsweep.sweeps.cluster.slurm import requeuing
from shiftsweep.sweeps.cluster.slurm.commands import BRIEF_SECONDS, call, read_timing, until_answered
from shiftsweep.sweeps.cluster.slurm.ray_nodes import RayNodes
from shiftsweep.sweeps.cluster.slurm.script import Order, python_command
from shiftsweep.sweeps.cluster.slurm.signals import sigterm_blocked
from shiftsweep.sweeps.cluster.slurm.submissions import Submission

_POLL_SECONDS = 0.2
_JOIN_SECONDS = 600
_START_ATTEMPTS = 3
# What is kept back from the driver's time to stop, for the requeue.
_REQUEUE_SECONDS = 8
# Slurm's default KillWait, between SIGTERM and SIGKILL.
_KILL_WAIT_SECONDS = 30


class _Batch:
    def __init__(self, order: Order, number: str) -> None:
        self._order = order
        self._number = number
        self._signals: set[int] = set()
        for kind in (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT):
            signal.signal(kind, self._note)

    def _note(self, kind: int, _: FrameType | None) -> None:
        self._signals.add(kind)

    def run(self) -> int:
        facts = split_log(self._register().read_log())[1]
        post(state="starting", reason=None, error=None)
        try:
            os.chdir(self._order.working_folder)
        except OSError as error:
            raise SweepError(f"{self._order.working_folder}: the node cannot enter it ({error.strerror})") from error
        history = requeuing.History.at_start(facts, self._saved_work())
        post(history=asdict(history))
        # Slurm also requeues a job by itself, so the start is the only place that sees every run.
        if history.idle_runs >= requeuing.MAX_IDLE_RUNS:
            raise SweepError(f"{history.idle_runs} runs in a row were cut short before they saved anything")
        with closing(self._start_ray()) as nodes:
            status = INTERRUPTED if self._must_stop(nodes) else self._drive(nodes)
            if status == INTERRUPTED:
                return self._end_early(history)
        if status < 0:
            raise SweepError(f"the driver was killed by {signal.Signals(-status).name}; is the job short of memory?")
        post(state={0: "done", LIMIT_REACHED: "stopped"}.get(status, "failed"))
        return status

    def _register(self) -> Submission:
        """For a script that was given to sbatch by hand."""
        submission = Submission.of(self._order, self._number)
        with suppress(OSError, SweepError):  # Some clusters mount the home folder read-only on their nodes.
            if not submission.path.exists():
                submission.save()
        return submission

    def _saved_work(self) -> list[int]:
        return requeuing.saved_work(locate(self._order.run_folder))

    def _must_stop(self, nodes: RayNodes) -> bool:
        return bool(self._signals) or nodes.were_signalled

    def _start_ray(self) -> RayNodes:
        """Ray gives a node 30 seconds to come up, which a first start from a network file system can miss."""
        for attempt in range(1, _START_ATTEMPTS + 1):
            nodes = RayNodes()
            if not (fault := self._wait_for(nodes)):
                return nodes
            nodes.close()
            print(f"warning: start {attempt} of {_START_ATTEMPTS} failed: {fault}", flush=True)
        raise SweepError(fault)

    def _wait_for(self, nodes: RayNodes) -> str | None:
        """Until all have joined, or the job is told to stop. Returns what went wrong."""
        deadline = time.monotonic() + _JOIN_SECONDS
        while not self._must_stop(nodes):
            if nodes.error:
                return nodes.error
            if len(nodes.joined) == nodes.count:
                print(f"Slurm job {self._number}: Ray runs on {', '.join(sorted(nodes.joined))}", flush=True)
                break
            if time.monotonic() > deadline:
                return f"{len(nodes.joined)} of {nodes.count} nodes joined Ray in {_JOIN_SECONDS} s"
            time.sleep(_POLL_SECONDS)
        return None

    def _drive(self, nodes: RayNodes) -> int:
        """Returns the driver's exit status."""
        # A second signal would end the driver before its checkpoints, so it gets ours and none from Slurm.
        with sigterm_blocked():
            command = [*python_command("driver"), nodes.address]
            driver = subprocess.Popen(command, stdin=subprocess.PIPE, env=nodes.environment)
        assert driver.stdin
        with suppress(BrokenPipeError), driver.stdin as order:
            order.write(self._order.as_json().encode())
        post(state="running")
        while driver.poll() is None and not self._must_stop(nodes):
            time.sleep(_POLL_SECONDS)
        if driver.poll() is not None:
            return driver.returncode
        print("Slurm is ending the job. The running trials save their checkpoints.", flush=True)
        driver.send_signal(signal.SIGINT)
        try:
            status = driver.wait(self._seconds_to_stop())
        except subprocess.TimeoutExpired:
            print("warning: the driver did not stop in time, so some trials lose their latest steps", flush=True)
            driver.kill()
            status = driver.wait()
        # Whatever went wrong while it stopped, the next run can try again.
        return status if status in (0, LIMIT_REACHED) else INTERRUPTED

    def _seconds_to_stop(self) -> float:
        ends_at = time.time() + _KILL_WAIT_SECONDS
        with suppress(InputError):
            timing = read_timing(self._number, BRIEF_SECONDS)
            if timing.state == "RUNNING" and timing.ends_at:
                ends_at = timing.ends_at
        return max(ends_at - time.time() - _REQUEUE_SECONDS, 1)

    def _end_early(self, history: requeuing.History) -> int:
        # Seconds are short now, so the store is read only if this run could be the last.
        is_last_chance = history.idle_runs + 1 >= requeuing.MAX_IDLE_RUNS_AT_TIME_LIMIT
        idle_runs = history.after_run(self._saved_work()).idle_runs if is_last_chance else 0
        try:
            until_answered(lambda seconds: self._requeue_unless_cancelled(idle_runs, seconds))
        except InputError as error:
            post(state="stopped", reason=f"it was cut short, and Slurm did not requeue it ({error})")
            print(f"error: {error}\nSubmit it again to continue from here.", flush=True)
        return INTERRUPTED

    def _requeue_unless_cancelled(self, idle_runs: int, seconds: float) -> None:
        was_warned, restarts = signal.SIGUSR1 in self._signals, int(os.environ.get("SLURM_RESTART_COUNT", 0))
        # Asked before each try, as `scontrol requeue` would also bring back a job that has just been cancelled.
        timing = read_timing(self._number, seconds)
        if (cause := requeuing.requeue_cause(timing, was_warned, restarts)) is None:
            post(state="stopped", reason=None)
            print("Stopped. Submit it again to continue from here.", flush=True)
            return
        if cause == requeuing.TIME_LIMIT and idle_runs:
            raise SweepError(f"{cause}, and {idle_runs} runs in a row saved nothing; submit it with a longer --time")
        post(state="queued", reason=cause)
        print(f"The job goes back into the queue, as {cause}.", flush=True)
        if timing.restarts == restarts:
            call("scontrol", "requeue", self._number, seconds=seconds)


def main() -> int:
    try:
        if not (number := os.environ.get("SLURM_JOB_ID")):
            raise InputError("this script runs only as a Slurm job; give it to sbatch")
        return _Batch(Order.from_json(sys.stdin.read()), number).run()
    except (InputError, SweepError) as error:
        post(state="failed", error=scrub(str(error)))
        print(f"error: {scrub(str(error))}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
