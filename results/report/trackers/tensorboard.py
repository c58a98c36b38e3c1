import json
import re
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from shiftsweep.results.report.trackers.tracked_trial import TrackedTrial


@dataclass(frozen=True)
class TensorBoard:
    """A folder of events for each trial, by default under `tensorboard` in the run folder."""

    folder: str | None = None

    def log_trial(self, trial: TrackedTrial) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.compat.proto.summary_pb2 import Summary
        from tensorboard.plugins.hparams.summary_v2 import hparams_pb
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        def scalars(values: dict[str, float]) -> Summary:
            return Summary(value=[Summary.Value(tag=name, simple_value=value) for name, value in values.items()])

        root = Path(self.folder).expanduser() if self.folder else trial.folder / "tensorboard"
        title = re.sub(r"\W+", "-", trial.title)[:60].strip("-")
        path = root / f"{title}-{trial.trial_id}"
        shutil.rmtree(path, ignore_errors=True)  # A kill may have left a part of it.
        settings = {k: v if isinstance(v, str | int | float) else json.dumps(v) for k, v in trial.settings.items()}
        summaries = [(0, hparams_pb(settings, trial.trial_id))]
        summaries += [(step, scalars(values)) for step, values in trial.points.items()]
        summaries += [(max(trial.points, default=0), scalars(trial.selected))]
        writer = EventFileWriter(str(path), max_queue_size=len(summaries) + 2)
        try:
            for step, summary in summaries:
                writer.add_event(Event(wall_time=time.time(), step=step, summary=summary))
        finally:
            writer.close()
