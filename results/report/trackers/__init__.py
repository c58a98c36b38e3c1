"""The built-in trackers by name. Each imports its client only when it is used.
It may import analysis and store.
"""

from typing import Any

from shiftsweep.results.report.trackers.mlflow import MLflow
from shiftsweep.results.report.trackers.tensorboard import TensorBoard
from shiftsweep.results.report.trackers.wandb import WeightsAndBiases

TRACKERS: dict[str, type[Any]] = {"tensorboard": TensorBoard, "mlflow": MLflow, "wandb": WeightsAndBiases}
