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
