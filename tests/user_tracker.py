import os
import signal
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

GIVEN = []


@dataclass(frozen=True)
class Mine:
    fault: str = ""

    def log_trial(self, trial):
        if self.fault == "hang":
            threading.Event().wait()
        if self.fault == "exit":
            sys.exit(1)
        if self.fault and Path(self.fault).exists():
            raise ConnectionError("no route")
        GIVEN.append(trial)


@dataclass(frozen=True)
class Interrupting(Mine):
    """Presses Ctrl-C at the first points."""

    def log_progress(self, trial):
        GIVEN.append(trial)
        if len(GIVEN) == 1:
            os.kill(os.getpid(), signal.SIGINT)
