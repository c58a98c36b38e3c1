"""The cluster files, what a job ships, and placement on nodes that have not started."""

import http.server
import re
import threading
import time
import tomllib
from pathlib import Path

import pytest
import yaml
from harness import TESTS, tiny, train_here, write_spec
from packaging.requirements import Requirement
from ray.autoscaler._private.util import prepare_config, validate_config

import shiftsweep
from shiftsweep.search_spaces.schema import Resources
from shiftsweep.search_spaces.source import open_spec
from shiftsweep.sweeps.cluster import connection, shipping
from shiftsweep.sweeps.cluster.job import sweep_name
from shiftsweep.sweeps.executors.on_ray import placement
from shiftsweep.sweeps.schedule.progress import Progress

ROOT = TESTS.parent
FILES = ["cluster.yaml", "clusters/lab.yaml"]


def read(name):
    return yaml.safe_load((ROOT / name).read_text())


@pytest.mark.parametrize("name", FILES)
def test_the_files_are_valid_and_safe(name):
    config = prepare_config(read(name))
    validate_config(config)
    setup, start = (" ".join(config[key]) for key in ("worker_setup_commands", "head_start_ray_commands"))
    assert config["head_setup_commands"] == config["worker_setup_commands"]
    assert {"--dashboard-host=127.0.0.1", "--num-cpus=0", "--disable-usage-stats"} <= set(start.split())
    assert "RAY_AUTH_MODE=token" in setup
    assert all(line.startswith(". ~/.shiftsweep-env;") for line in config["head_start_ray_commands"])
    assert all(line.startswith(". ~/.shiftsweep-env;") for line in config["worker_start_ray_commands"])
    assert list(config["file_mounts"]) == ["~/.ray/auth_token"]
    assert re.search(r"--python 3\.\d+\.\d+ ", setup)
    assert all("# FILL IN" in line for line in (ROOT / name).read_text().splitlines() if "FILL_IN" in line)


@pytest.mark.parametrize("name", FILES)
def test_the_nodes_get_every_dependency_at_a_version_that_the_package_allows(name):
    words = read(name)["setup_commands"][-1].partition("bin/python")[2].replace("'", "").split()
    installed = {item.name: item for item in map(Requirement, words)}
    for needed in map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]):
        assert needed.extras <= installed[needed.name].extras
        assert all(pin.version in needed.specifier for pin in installed[needed.name].specifier)
    assert all(installed[name].specifier for name in ("ray", "torch", "numpy", "pyarrow", "safetensors"))


def test_aws_nodes_are_launched_with_valid_and_narrow_settings():
    """Ray's validator passes anything in `node_config`, so it is checked against EC2's own schema."""
    import botocore.session
    from botocore.validate import validate_parameters

    config, stack = prepare_config(read("cluster.yaml")), read("clusters/aws-stack.yaml")["Resources"]
    shape = botocore.session.get_session().get_service_model("ec2").operation_model("RunInstances").input_shape
    assert config["provider"] == {"type": "aws", "region": "us-west-2", "cache_stopped_nodes": False}
    assert config["idle_timeout_minutes"] <= 5
    profiles = set()
    for kind in config["available_node_types"].values():
        launch = {key: value for key, value in kind["node_config"].items() if key != "SubnetIds"}
        validate_parameters(launch | {"MinCount": 1, "MaxCount": 1}, shape)
        assert (kind.get("min_workers", 0), len(launch["SecurityGroupIds"])) == (0, 1)
        profiles.add(launch["IamInstanceProfile"]["Name"])
    assert profiles == {stack[name]["Properties"]["InstanceProfileName"] for name in ("HeadProfile", "WorkerProfile")}
    (rule,) = stack["SecurityGroup"]["Properties"]["SecurityGroupIngress"]
    assert (rule["FromPort"], rule["ToPort"]) == (22, 22)
    assert not re.fullmatch(read("clusters/aws-stack.yaml")["Parameters"]["SshFrom"]["AllowedPattern"], "0.0.0.0/0")
    for statement in stack["HeadRole"]["Properties"]["Policies"][0]["PolicyDocument"]["Statement"]:
        if statement.get("Resource") == "*" and statement["Action"] != "ec2:Describe*":
            assert statement["Condition"]
        for test in statement.get("Condition", {}).values():
            assert all(value == config["cluster_name"] for key, value in test.items() if "cluster-name" in key)
    assert "Policies" not in stack["WorkerRole"]["Properties"]


@pytest.mark.parametrize(("asked", "gpus", "slots"), [({}, 1, 8), ({"gpus": 0.3}, 0.3, 24), ({"gpus": 0}, 0, 32)])
def test_gpus_that_the_cluster_can_start_are_used_by_default(monkeypatch, asked, gpus, slots):
    monkeypatch.setattr(placement, "_living", lambda: [({"memory": 1}, 1)])
    startable = placement._node_types(prepare_config(read("cluster.yaml")))
    placed = placement.Placement(Resources(**asked), startable, print)
    assert (placed.gpus, placed.slots) == (gpus, slots)
    with pytest.raises(shiftsweep.InputError, match=r"resources\.cpus"):
        placement.Placement(Resources(cpus=5), startable, print)


def test_a_job_ships_what_the_spec_needs_and_no_more(monkeypatch):
    files = {
        "mine.py": "import torch, helpers.maths\nraise SystemExit",
        "helpers/maths.py": "from constants import PI\nfrom . import other",
        "helpers/.env": "secret",
        "constants.py": "import mine",
        "unrelated.py": "",
        "sites/a.csv": "1",
        "extra.txt": "",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    source = open_spec(tiny(data={"name": "mine:Sites", "folder": "sites", "here": "."}))
    shipped = shipping.gather(source, None, ["extra.txt"]).files
    assert set(shipped) == set(files) - {"helpers/.env", "unrelated.py"}
    with pytest.raises(shiftsweep.InputError, match="only paths under the working folder"):
        shipping.gather(source, None, [".."])
    monkeypatch.setattr(shipping, "MAX_BYTES", 10)
    with pytest.raises(shiftsweep.InputError, match="a job can ship"):
        shipping.gather(source, None, [])


def test_a_job_gets_every_kind_of_file_in_the_package():
    shipping.copy_package(Path("job"))
    for name in ("core", "results", "search_spaces", "sweeps"):
        own = {path.relative_to(ROOT) for path in (ROOT / name).rglob("[!.]*.*") if "__pycache__" not in path.parts}
        assert [path for path in own if not Path("job/shiftsweep", path).is_file()] == []


def test_a_relative_out_is_refused_before_connecting():
    with pytest.raises(shiftsweep.InputError, match="absolute path"):
        shiftsweep.submit("demo", "runs/demo", address="not an address://")


def test_different_sweeps_get_different_names():
    for folder in ("first", "second"):
        train_here(tiny(methods=["majority"], seeds=1), folder)
        write_spec(tiny(), f"{folder}/spec.yaml")
    names = [sweep_name(open_spec(spec), None) for spec in ("first", "second/spec.yaml", "demo")]
    assert names == ["first", "second", "demo"]
    assert len({sweep_name(open_spec(write_spec(tiny(), name)), None) for name in ("宽.yaml", "深.yaml")}) == 2


def test_a_long_wait_for_workers_and_an_unusable_gpu_are_each_said_once(monkeypatch, capsys):
    monkeypatch.setattr(placement, "_living", list)
    monkeypatch.setattr(placement, "_REFRESH_SECONDS", 0)
    placed = placement.Placement(Resources(), [({"CPU": 4, "GPU": 1}, 8)], Progress(quiet=False).warn_once)
    placed.check_device("cuda")
    assert (placed.slots, capsys.readouterr().err) == (8, "")
    monkeypatch.setattr(placement, "_NO_WORKER_SECONDS", 0)
    for _ in range(2):
        placed.check_device("cpu")
        assert placed.slots == 8
    assert [line[9:20] for line in capsys.readouterr().err.splitlines()] == ["a trial has", "for 10 minu"]


def test_an_upload_may_outlast_the_limit_for_connecting_and_a_refusal_is_one_line(monkeypatch):
    received = []

    class SlowDashboard(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if "version" in self.path else 503)
            self.end_headers()
            self.wfile.write(b'{"ray_version": "2.61.0"}' if "version" in self.path else b"Traceback:\nrestarting")

        def do_PUT(self):
            time.sleep(1.5)
            received.append(len(self.rfile.read(int(self.headers["Content-Length"]))))
            self.do_GET()

    monkeypatch.setattr(connection, "_CONNECT_SECONDS", 1)
    monkeypatch.setenv("RAY_AUTH_TOKEN", "any-token")
    with http.server.HTTPServer(("127.0.0.1", 0), SlowDashboard) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{server.server_port}"
        with connection.connect(address) as client:
            client.request("PUT", "/api/packages/gcs/files.zip", data=bytes(50_000_000))
        with pytest.raises(shiftsweep.InputError, match=r"answered with status 503: restarting$"):
            shiftsweep.status(address=address)
        server.shutdown()
    assert received == [50_000_000]
