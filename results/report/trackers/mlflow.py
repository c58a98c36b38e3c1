import logging
import os
import time
from dataclasses import dataclass
from typing import Any

from shiftsweep.results.report.trackers.tracked_trial import TrackedTrial, plain_name


@dataclass(frozen=True)
class MLflow:
    """A run for each trial. `uri` is by default $MLFLOW_TRACKING_URI, or else mlflow.db in the run folder."""

    uri: str | None = None
    experiment: str | None = None

    def destination(self) -> str | None:
        return self.uri or os.environ.get("MLFLOW_TRACKING_URI")

    def log_trial(self, trial: TrackedTrial) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        from mlflow import MlflowClient
        from mlflow.entities import Metric, Param

        logging.getLogger("mlflow.store.db.utils").setLevel(logging.WARNING)
        if not (uri := self.destination()):
            trial.folder.mkdir(parents=True, exist_ok=True)
            uri = f"sqlite:///{trial.folder / 'mlflow.db'}"
        client = MlflowClient(uri)
        experiment = _experiment_id(client, self.experiment or trial.sweep)
        for earlier in client.search_runs([experiment], f"tags.trial_id = '{trial.trial_id}'"):
            if earlier.info.status != "RUNNING":
                return
            client.delete_run(earlier.info.run_id)  # A kill has cut it short.
        tags = {"trial_id": trial.trial_id, "status": trial.status}
        run_id = client.create_run(experiment, run_name=trial.title, tags=tags).info.run_id
        now, rows = round(time.time() * 1000), [*trial.points.items(), (0, trial.selected)]
        metrics = [Metric(key, value, now, step) for step, values in rows for key, value in values.items()]
        settings = [Param(plain_name(key), str(value)[:500]) for key, value in trial.settings.items()]
        client.log_batch(run_id, metrics, settings, synchronous=True)
        client.set_terminated(run_id, "FAILED" if trial.status == "diverged" else "FINISHED")


def _experiment_id(client: Any, wanted: str) -> str:
    """A deleted experiment keeps its name and takes no runs. Restoring it would bring back all that was deleted."""
    name, number = wanted, 1
    while (known := client.get_experiment_by_name(name)) and known.lifecycle_stage == "deleted":
        number += 1
        name = f"{wanted} ({number})"
    return str(known.experiment_id if known else client.create_experiment(name))
