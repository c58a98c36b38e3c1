"""The sweep's driver inside a Slurm job. It is given Ray's address as its argument, and the order as its input."""

import signal
import sys
from typing import TYPE_CHECKING

from shiftsweep.sweeps.cluster.entry import run_and_post
from shiftsweep.sweeps.cluster.slurm.script import Order
from shiftsweep.sweeps.cluster.slurm.signals import unblock_in_forks
from shiftsweep.sweeps.executors.driver import run_source
from shiftsweep.sweeps.schedule.listeners.listener import Listener

if TYPE_CHECKING:
    from shiftsweep.results.report.run import Run


def _start(listener: Listener) -> "Run":
    order = Order.from_json(sys.stdin.read())
    return run_source(
        order.open_spec(), order.run_folder, sys.argv[1], order.data_dir, quiet=False, listeners=[listener]
    )


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Also if it was inherited as ignored.
    unblock_in_forks()
    sys.exit(run_and_post(_start))
