import json
import re
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from shiftsweep.results.report.trackers.tracked_trial import TrackedTrial

# One file that only grows, since a running TensorBoard reads on from where it was.
_FILE = "events.out.tfevents.shiftsweep"
# A record has its length and that length's checksum before it, and its own checksum after it.
_HEADER, _FOOTER = 12, 4


@dataclass(frozen=True)
class TensorBoard:
    """A folder of events for each trial, filled as it trains, by default under `tensorboard` in the run folder."""

    folder: str | None = None

    def log_trial(self, trial: TrackedTrial) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.compat.proto.summary_pb2 import Summary
        from tensorboard.plugins.hparams.summary_v2 import hparams_pb
        from tensorboard.summary.writer.record_writer import RecordWriter

        def scalars(step: int, values: dict[str, float]) -> Any:
            return Event(step=step, summary=Summary(value=[{"tag": k, "simple_value": v} for k, v in values.items()]))

        settings = {k: v if isinstance(v, str | int | float) else json.dumps(v) for k, v in trial.settings.items()}
        events = [Event(file_version="brain.Event:2"), Event(summary=hparams_pb(settings, trial.trial_id))]
        events += [scalars(step, values) for step, values in trial.points.items()]
        events += [scalars(max(trial.points, default=0), trial.selected)] if trial.selected else []
        with self._path(trial).open("a+b") as file:
            written = {_identity(Event.FromString(record)) for record in _whole_records(file)}
            writer = RecordWriter(file)
            for event in events:
                if _identity(event) not in written:
                    event.wall_time = time.time()
                    writer.write(event.SerializeToString())

    log_progress = log_trial

    def _path(self, trial: TrackedTrial) -> Path:
        root = Path(self.folder).expanduser() if self.folder else trial.folder / "tensorboard"
        title = re.sub(r"\W+", "-", trial.title)[:60].strip("-")
        # A title changes with the grid's axes.
        folder = next(root.glob(f"*-{trial.trial_id}"), root / f"{title}-{trial.trial_id}")
        if not (folder / _FILE).exists():
            shutil.rmtree(folder, ignore_errors=True)  # Any other file there would repeat its points.
            folder.mkdir(parents=True)
        return folder / _FILE


def _identity(event: Any) -> tuple[int, str]:
    return event.step, min((value.tag for value in event.summary.value), default="")


def _whole_records(file: BinaryIO) -> Iterator[bytes]:
    """It then cuts off what a kill has left of a further one."""
    file.seek(0)
    data, start = file.read(), 0
    while (end := start + _HEADER + int.from_bytes(data[start : start + 8], "little") + _FOOTER) <= len(data):
        yield data[start + _HEADER : end - _FOOTER]
        start = end
    file.truncate(start)
