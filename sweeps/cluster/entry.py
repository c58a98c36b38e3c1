"""What a submitted job runs on the head, in the folder of the shipped files."""

import json
import os
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shiftsweep.errors import InputError, SweepError, scrub
from shiftsweep.results.store.places import locate
from shiftsweep.search_spaces.source import open_spec
from shiftsweep.sweeps.cluster.bulletins import post
from shiftsweep.sweeps.executors.driver import run_source
from shiftsweep.sweeps.schedule.listeners.listener import Listener, SweepState, Throttle

if TYPE_CHECKING:
    from shiftsweep.results.report.run import Run

# Exit statuses, as those of `shiftsweep run`.
LIMIT_REACHED, INTERRUPTED = 3, 130
_BULLETIN_SECONDS = 2.0
_MAX_CAUSES = 5


class _Reporter(Listener):
    """Posts when something has changed, in at most a twentieth of the driver's time."""

    def __init__(self) -> None:
        self.unfinished = 0
        self._posting = Throttle(_BULLETIN_SECONDS, share=1 / 20, first_after=0)
        self._posted: object = None

    def sweep_advanced(self, state: SweepState) -> None:
        self.unfinished = state.trials_left
        if (state.trials_left, len(state.running)) != self._posted:
            self._posting.run(lambda: self._post(state))

    def _post(self, state: SweepState) -> None:
        from shiftsweep.results.report.run import Run

        facts = _describe(Run(state.contents(), [state.run_folder]))
        running = len(state.running)
        post(**facts, running=running, waiting=state.trials_left - running, seconds_left=state.seconds_left)
        self._posted = state.trials_left, running


def _describe(run: "Run") -> dict[str, Any]:
    counts = Counter(record.status for record in run.current_records())
    causes = [f"{count} failed, {cause}" for cause, count in run.failures().most_common(_MAX_CAUSES)]
    return {"trials": counts, "best": run.finding() if counts["done"] else None, "causes": causes}


def run_and_post(start: "Callable[[Listener], Run]") -> int:
    """Run the sweep that `start` starts, and post how it goes. Returns the exit status."""
    reporter = _Reporter()
    try:
        finished = start(reporter)
    except (InputError, SweepError) as error:
        post(error=scrub(str(error)), is_bad_input=isinstance(error, InputError))
        print(f"error: {scrub(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return INTERRUPTED

    from shiftsweep.results.report.reporting import closing_report

    print("\n" + closing_report(finished), end="")
    post(**_describe(finished), running=0, waiting=reporter.unfinished if finished.stopped_by else 0)
    if finished.stopped_by:
        print(finished.stopped_by, file=sys.stderr)
        post(reason=finished.stopped_by, limit_reached=True)
        return LIMIT_REACHED
    return 0 if finished.ok else 1


def _start_shipped_sweep(listener: Listener) -> "Run":
    from shiftsweep.sweeps.cluster.shipping import ORDER_FILE

    order = json.loads(Path(ORDER_FILE).read_text())
    if order["out"]:
        folder = locate(order["out"])
    elif root := os.environ.get("SHIFTSWEEP_STORAGE"):
        folder = locate(root) / order["name"]
    else:
        raise InputError("the cluster sets no SHIFTSWEEP_STORAGE; give --out s3://BUCKET/FOLDER or a shared folder")
    post(folder=str(folder))
    source = open_spec(order["spec"], order["overrides"], trust_code=True)  # The client has checked.
    return run_source(source, folder, "auto", order["data_dir"], quiet=False, listeners=[listener])


if __name__ == "__main__":
    exit_status = run_and_post(_start_shipped_sweep)
    if exit_status == INTERRUPTED:
        print("Stopped. Submit it again to continue from here.", file=sys.stderr)
    sys.exit(exit_status)
