"""Ctrl-C at awkward moments. A command of the test's own presses it, in the real process around the commands."""

import signal
import subprocess
import sys

import pytest

SCRIPT = """
import atexit, signal
from shiftsweep.sweeps.cli import app, main
from shiftsweep.sweeps.schedule.interrupts import StopRequest, stop_on_signals

signal.signal(signal.SIGINT, signal.default_int_handler)

def press():
    signal.raise_signal(signal.SIGINT)

@app.main.command()
def work():
    {}

main()
"""
MOMENTS = {
    "in a sweep": "with stop_on_signals(StopRequest()): press(); press()",
    "while a sweep cleans up": "with stop_on_signals(StopRequest()): press()\n    atexit.register(press); press()",
    "while Python exits": "atexit.register(press); press()",
    "in a finaliser": "type('A', (), {'__del__': lambda _: press()})()",
    "in a library that wraps it": "try: press()\n    except KeyboardInterrupt: raise ImportError",
}


def run(code):
    return subprocess.run(
        [sys.executable, "-c", SCRIPT.format(code), "work"], capture_output=True, text=True, check=False
    )


@pytest.mark.parametrize("moment", MOMENTS)
def test_it_exits_with_130_and_no_stack_trace(moment):
    ended = run(MOMENTS[moment])
    assert ended.returncode == 128 + signal.SIGINT
    assert {line[:7] for line in ended.stderr.splitlines()} == {"Stopped"}


def test_an_unforeseen_error_keeps_its_traceback_but_no_secret(monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "made-up-password")
    ended = run("import os; raise OSError(os.environ['PGPASSWORD'])")
    assert (ended.returncode, ended.stderr[:9], ended.stderr.splitlines()[-1]) == (
        1,
        "Traceback",
        "OSError: <PGPASSWORD>",
    )
