"""A cluster started by `ray start`, which calls home whatever it is told. So these tests need `clusters/isolated`."""

import itertools
import os
import secrets
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from harness import TESTS

HEAD = "127.0.0.1:6379"
SECRET = "secret-" + secrets.token_hex(12)


def pytest_runtest_setup(item):
    cards = [name for name, card in psutil.net_if_stats().items() if card.isup]
    if "SHIFTSWEEP_ISOLATED" not in os.environ or cards != ["lo"]:
        pytest.skip("needs namespaces with no way out: clusters/isolated pytest tests/cluster")


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.secret = SECRET
        self._numbers = itertools.count(1)

    @contextmanager
    def node(self, *options, hiding=None, **environment):
        """With its own disk, and in a PID namespace of its own, so that killing it is the loss of a machine."""
        disk = self.folder / "disks" / str(number := next(self._numbers))
        disk.mkdir(parents=True)
        # Ray's socket paths must be short, so each disk is seen at /mnt.
        script = f"mount --bind {disk} /mnt && " + (f"mount -t tmpfs none {hiding} && " if hiding else "") + 'exec "$@"'
        command = ["unshare", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child", "sh", "-c", script, "-"]
        command += ["ray", "start", "--block", "--object-store-memory=100000000", *options]
        if "--head" not in options:
            command += [f"--address={HEAD}", f"--node-ip-address=127.0.0.{number}", "--dashboard-agent-listen-port=0"]
            command += [f"--min-worker-port={11000 + 100 * number}", f"--max-worker-port={11099 + 100 * number}"]
        log = self.folder / f"{number}.log"
        with log.open("w") as output:
            process = subprocess.Popen(command, stdout=output, stderr=output, env=os.environ | environment, cwd="/")
        try:
            deadline = time.monotonic() + 180
            while "Ray runtime started" not in log.read_text():
                assert process.poll() is None, log.read_text()
                assert time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            yield process
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            process.wait()


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """A head that runs no trials, and an S3 test server with the bucket `lab`."""
    import boto3
    from moto.server import ThreadedMotoServer

    folder = tmp_path_factory.mktemp("cluster")
    server = ThreadedMotoServer("127.0.0.1", 9000, verbose=False)
    server.start()
    variables = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "HOME": str(folder),
        "PYTHONUNBUFFERED": "1",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
        "RAY_health_check_period_ms": "500",
        "RAY_health_check_initial_delay_ms": "1000",
        "AWS_ENDPOINT_URL": "http://127.0.0.1:9000",
        "AWS_ACCESS_KEY_ID": "test-key-id",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "SHIFTSWEEP_STORAGE": "s3://lab/runs",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        patch.syspath_prepend(TESTS)
        boto3.client("s3").create_bucket(Bucket="lab")
        made = Cluster(folder)
        with made.node("--head", "--port=6379", "--num-cpus=0", "--num-gpus=0", "--temp-dir=/mnt/ray"):
            yield made
    server.stop()
