"""What the fault campaign breaks: a Ray cluster with one worker node, a small disk, and S3 behind a relay.

`ray start` calls home whatever it is told, so all this needs the namespaces of clusters/isolated.
"""

import logging
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import boto3
import psutil
from moto.server import ThreadedMotoServer
from relay import Relay

HEAD = "127.0.0.1:6379"
_S3_PORT = 9000
_ENVIRONMENT = {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "PYTHONPATH": os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])),
    "PYTHONUNBUFFERED": "1",
    "RAY_AUTH_MODE": "token",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_health_check_period_ms": "500",
    "RAY_health_check_initial_delay_ms": "1000",
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


class Rig:
    """Its processes end with the namespaces."""

    def __init__(self, folder: Path) -> None:
        if "SHIFTSWEEP_ISOLATED" not in os.environ:
            sys.exit("run this under clusters/isolated")
        self._folder, self._nodes = folder, 0
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        ThreadedMotoServer("127.0.0.1", _S3_PORT, verbose=False).start()
        self.relay = Relay(_S3_PORT)
        os.environ.update(_ENVIRONMENT, HOME=str(folder), RAY_AUTH_TOKEN=secrets.token_hex(32))
        # Most of the campaign's time goes into starting processes, which this shortens.
        shutil.copy(Path(__file__).parents[1] / "tests" / "sitecustomize.py", folder)
        os.environ["PYTHONPATH"] += f"{os.pathsep}{folder}"
        os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{self.relay.port}"
        boto3.client("s3").create_bucket(Bucket="lab")
        self.disk = folder / "disk"
        self.disk.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200m", "none", self.disk], check=True)
        # The driver reaches the head through its sockets, so it shares the head's scratch disk.
        subprocess.run(["mount", "-t", "tmpfs", "none", "/mnt"], check=True)
        self._start_node("--head", "--port=6379", "--num-cpus=0", "--include-dashboard=false", "--temp-dir=/mnt/ray")
        self._worker_node = self._start_worker_node()

    def workers(self) -> list[psutil.Process]:
        """The processes that train or take a ride."""
        found = []
        for process in psutil.Process(self._worker_node.pid).children(recursive=True):
            with suppress(psutil.Error):
                if any(word in " ".join(process.cmdline()) for word in ("Trainable", "run_ray_task")):
                    found.append(process)
        return found

    def replace_node(self) -> None:
        self._worker_node.kill()
        self._worker_node.wait()
        self._worker_node = self._start_worker_node()

    def fill_disk(self) -> None:
        with suppress(OSError), (self.disk / "ballast").open("wb", buffering=0) as ballast:
            while True:
                ballast.write(bytes(2**20))

    def free_disk(self) -> None:
        (self.disk / "ballast").unlink()

    def _start_worker_node(self) -> subprocess.Popen[bytes]:
        first_port = 11000 + 500 * (self._nodes % 20)
        ports = [f"--min-worker-port={first_port}", f"--max-worker-port={first_port + 499}"]
        return self._start_node(f"--address={HEAD}", "--num-cpus=2", "--dashboard-agent-listen-port=0", *ports)

    def _start_node(self, *options: str) -> subprocess.Popen[bytes]:
        """With a scratch disk and a PID namespace of its own, so that killing it is the loss of a machine."""
        while True:  # On a busy machine, Ray may miss a deadline of its own.
            self._nodes += 1
            command = ["unshare", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child", "sh", "-c"]
            command += ['mount -t tmpfs none /mnt && exec "$@"' if "--head" not in options else 'exec "$@"', "-"]
            command += ["ray", "start", "--block", "--object-store-memory=100000000", "--num-gpus=0", *options]
            command += [f"--node-ip-address=127.0.0.{1 if '--head' in options else 2 + self._nodes % 250}"]
            log = self._folder / f"node-{self._nodes}.log"
            with log.open("wb") as output:
                node = subprocess.Popen(command, stdout=output, stderr=output)
            while node.poll() is None:
                if "Ray runtime started" in log.read_text():
                    return node
                time.sleep(0.2)
            if "timed out" not in log.read_text():
                sys.exit(log.read_text())
