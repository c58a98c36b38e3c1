"""The real servers of MLflow and TensorBoard on 127.0.0.1, read through their HTTP APIs."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import requests
from harness import kill_tree, wait_until

CURVE = "val/env0/loss"


def _get(address, **query):
    response = requests.get(address, query, timeout=60)
    return response.json() if response.ok else {}


class _Server:
    def __init__(self):
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            self.port = free.getsockname()[1]
        self.address = f"http://127.0.0.1:{self.port}"

    def answers(self):
        with suppress(requests.ConnectionError):
            return requests.get(self.address + self.probe, timeout=60).ok

    @contextmanager
    def running(self):
        command = [sys.executable, "-m", *self.command.split(), "--host", "127.0.0.1", "--port", str(self.port)]
        with Path("server.log").open("a") as log:
            process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | self.environment)
        try:
            wait_until(self.answers, process)
            yield
        finally:
            kill_tree(process)
            process.wait()


class MLflowServer(_Server):
    command, probe = "mlflow server --backend-store-uri sqlite:///server.db --workers 1", "/health"

    @property
    def environment(self):
        return {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}

    @property
    def entry(self):
        return {"name": "mlflow", "uri": self.address}

    def runs(self):
        search = {"experiment_ids": ["1"]}
        return (
            requests.post(f"{self.address}/api/2.0/mlflow/runs/search", json=search, timeout=60).json().get("runs", [])
        )

    def curves(self):
        history = f"{self.address}/api/2.0/mlflow/metrics/get-history"
        found = (_get(history, run_id=run["info"]["run_id"], metric_key=CURVE, max_results=1000) for run in self.runs())
        return [sorted((point["step"], point["value"]) for point in own.get("metrics", [])) for own in found]


class TensorBoardServer(_Server):
    command, probe = "tensorboard.main --logdir run/tensorboard --reload_interval 1", "/data/runs"
    entry = "tensorboard"

    @property
    def environment(self):
        return {}

    def curves(self):
        scalars = f"{self.address}/data/plugin/scalars/scalars"
        found = (_get(scalars, run=run, tag=CURVE) for run in _get(self.address + self.probe))
        return [[(step, value) for _, step, value in points] for points in found]
