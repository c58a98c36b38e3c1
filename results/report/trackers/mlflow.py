import logging
import os
from dataclasses import dataclass
from typing import Any

from shiftsweep.results.report.trackers.tracked_trial import TrackedTrial, plain_name

_STATUSES = {
    "running": "RUNNING",
    "stopped": "KILLED",
    **dict.fromkeys(["done", "pruned"], "FINISHED"),
    **dict.fromkeys(["diverged", "failed", "timed_out"], "FAILED"),
}


@dataclass(frozen=True)
class MLflow:
    """A run for each trial, filled as it trains.

    `uri` is by default $MLFLOW_TRACKING_URI, or else mlflow.db in the run folder. The experiment is named after the
    sweep, or `NAME (2)` if you have deleted that one.
    """

    uri: str | None = None
    experiment: str | None = None

    def destination(self) -> str | None:
        return self.uri or os.environ.get("MLFLOW_TRACKING_URI")

    def log_trial(self, trial: TrackedTrial) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
        from mlflow import MlflowClient
        from mlflow.entities import Metric, Param, RunTag

        logging.getLogger("mlflow.store.db.utils").setLevel(logging.WARNING)
        if not (uri := self.destination()):
            trial.folder.mkdir(parents=True, exist_ok=True)
            uri = f"sqlite:///{trial.folder / 'mlflow.db'}"
        client = MlflowClient(uri)
        experiment = _experiment_id(client, self.experiment or trial.sweep)
        begun = client.search_runs([experiment], f"tags.trial_id = '{trial.trial_id}'")
        run = begun[0] if begun else client.create_run(experiment, None, {"trial_id": trial.trial_id}, trial.title)
        if run.info.status == "FINISHED":
            return
        run_id, last = run.info.run_id, int(run.data.tags.get("last_step", -1))
        rows = [*((step, values) for step, values in trial.points.items() if step > last), (0, trial.selected)]
        # MLflow drops a point that it has with the same time, as when a kill came before the tags below.
        metrics = [Metric(key, value, run.info.start_time, step) for step, row in rows for key, value in row.items()]
        settings = {plain_name(key): str(value)[:500] for key, value in trial.settings.items()}
        new_settings = [Param(*item) for item in settings.items() if item[0] not in run.data.params]
        client.log_batch(run_id, metrics, new_settings, synchronous=True)
        tags = [RunTag("status", trial.status), RunTag("last_step", str(max([last, *trial.points])))]
        client.log_batch(run_id, tags=tags, synchronous=True)
        if trial.status != "running":
            client.set_terminated(run_id, _STATUSES[trial.status])
        elif run.info.status != "RUNNING":
            client.update_run(run_id, "RUNNING")

    log_progress = log_trial


def _experiment_id(client: Any, wanted: str) -> str:
    """A deleted experiment keeps its name and takes no runs. Restoring it would bring back all that was deleted."""
    name, number = wanted, 1
    while (known := client.get_experiment_by_name(name)) and known.lifecycle_stage == "deleted":
        number += 1
        name = f"{wanted} ({number})"
    return str(known.experiment_id if known else client.create_experiment(name))
