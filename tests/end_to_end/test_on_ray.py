import ipaddress
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import ray
from fault_tables import differences
from harness import TINY, cli, result_files, tiny, train_here, write_spec
from ray import tune

import shiftsweep
from shiftsweep.sweeps.executors.on_ray import executor
from shiftsweep.sweeps.executors.worker_pool import WorkerPool


def test_a_sweep_listens_on_loopback_and_contacts_nothing():
    can_isolate = all(map(shutil.which, ("unshare", "strace", "ip")))
    if not can_isolate or subprocess.run(["unshare", "-rn", "true"], check=False).returncode:
        pytest.skip("needs strace, ip and a network namespace")
    # A network card and a default route that lead nowhere, so that Ray has an outside address to prefer.
    script = """ip link set lo up && ip link add v0 type veth peer name v1 && ip addr add 192.0.2.2/24 dev v0 &&
        ip link set v0 up && ip link set v1 up && ip route add default via 192.0.2.1 &&
        exec strace -f --seccomp-bpf -qq -o calls -e trace=bind,connect,sendto,sendmmsg "$@" """
    Path("home").mkdir()
    prefix = ["unshare", "-rn", "sh", "-c", script, "-"]
    assert not ray.is_initialized(), "the quiet settings of a Ray in this process would be inherited"
    result = cli("run", write_spec(tiny(seeds=1)), prefix=prefix, HOME=str(Path("home").absolute()))
    assert result.returncode == 0, result.stderr
    found = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', Path("calls").read_text()))
    assert "127.0.0.1" in {address.removeprefix("::ffff:") for address in found}
    assert [a for a in found if not ipaddress.ip_address(a.removeprefix("::ffff:")).is_loopback] == []
    assert not list(Path("home").glob("*ray*"))

    assert [
        line for line in result.stderr.splitlines() if not re.match(r"\[\d/2\] |sweep: 2 trials|To watch it", line)
    ] == []
    assert "Rule worst_env" in result.stdout
    outputs = {"spec.yaml", "manifest.yaml", "provenance.json", "report.html", "report.ipynb", "store"}
    tables = {f"{name}.parquet" for name in ("trials", "metrics", "summary")}
    assert {path.name for path in Path("runs/sweep").iterdir()} == outputs | tables
    assert {"torch", "ray", "commit", "cpu"} <= set(
        json.loads(Path("runs/sweep/provenance.json").read_text())["runs"][0]
    )


@pytest.mark.long
@pytest.mark.usefixtures("undrawn_figures")
def test_cpu_work_runs_beside_a_gpu_or_after_it_with_the_same_results(monkeypatch):
    spec, seen, receive = tiny(methods=["erm", "linear"]), set(), WorkerPool.receive

    def noting(pool, worker, report):
        groups = [
            group["bundles"][0] for group in ray.util.placement_group_table().values() if group["state"] == "CREATED"
        ]
        seen.add(tuple(sorted(bundle.get("GPU", 0) for bundle in groups)))
        receive(pool, worker, report)

    whole = train_here(spec, "whole")[0]
    monkeypatch.setattr(WorkerPool, "receive", noting)
    with shiftsweep.local_ray(num_cpus=2, num_gpus=1):
        assert differences(shiftsweep.run(spec, "beside", quiet=True), whole) == []
        assert (0, 1) in seen
        after = shiftsweep.run(spec, "after", overrides={"resources.cpus": 2}, quiet=True)
        assert list(after.trials.status) == ["done"] * 4


@pytest.mark.usefixtures("shared_ray", "undrawn_figures")
class TestOnARunningRay:
    @pytest.mark.long
    def test_the_trainable_works_in_a_users_tuner(self, tmp_path):
        space = {key: TINY[key] for key in ("data", "train")} | {"method": "sparse_irm", "seed": 1}
        results = tune.Tuner(
            shiftsweep.Trainable,
            param_space=space | {"width": tune.grid_search([4, 6, 8])},
            tune_config=tune.TuneConfig(metric="worst_env", mode="max", reuse_actors=True, max_concurrent_trials=1),
            run_config=tune.RunConfig(storage_path=str(tmp_path), verbose=0),
        ).fit()
        run, _ = train_here(tiny(methods=["sparse_irm"], seeds=[1], grid={"width": [4, 6, 8]}), "run")
        expected = run.summary.query("rule == 'worst_env' and metric == 'selection_score'")
        assert {r.config["width"]: r.metrics["worst_env"] for r in results} == dict(expected[["width", "mean"]].values)
        assert len({result.metrics["pid"] for result in results}) == 1
        assert list(Path(results[0].checkpoint.path).glob("trial.ckpt"))

    def test_adding_a_seed_trains_only_that_seed(self):
        train_here(tiny(), "run", {"checkpoints.retain": "none"})
        before = result_files("run")
        overrides = {"seeds": 3, "checkpoints.retain": "none", "resources.max_concurrent": 1}
        run = shiftsweep.run(tiny(), "run", overrides=overrides, quiet=True)
        assert before.items() <= result_files("run").items()
        assert list(run.trials[~run.trials.trial_id.isin(list(before))].seed) == [2, 2]
        assert not list(Path("run").rglob("*.ckpt"))
        assert ray.is_initialized()

    def test_workers_that_wait_for_a_node_hold_up_no_trial_and_are_dismissed(self, monkeypatch, capsys):
        monkeypatch.setattr(executor, "startable_nodes", lambda: [({"CPU": 2}, 3)])
        dismissed, remove = [], WorkerPool.remove
        monkeypatch.setattr(WorkerPool, "remove", lambda pool, worker: dismissed.append(worker) or remove(pool, worker))
        run = shiftsweep.run(tiny(resources={"cpus": 2}), "run", quiet=True)
        assert (list(run.trials.status), [worker.has_started for worker in dismissed]) == (["done"] * 4, [False] * 2)
        assert capsys.readouterr().out == ""

    @pytest.mark.parametrize("override", ["resources.gpus=1", "resources.cpus=3"])
    def test_a_request_that_no_node_can_meet_is_refused(self, override):
        with pytest.raises(shiftsweep.InputError, match=override.partition("=")[0]):
            shiftsweep.run(tiny(), "run", overrides=[override])

    @pytest.mark.long
    def test_another_process_can_join_by_address(self):
        address = ray.get_runtime_context().gcs_address
        assert address.startswith("127.0.0.1:")
        spec = write_spec(tiny(seeds=1, resources={"max_concurrent": 1}))
        result = cli("run", spec, "--out", "run", "--address", address)
        assert result.returncode == 0, result.stderr
        assert list(shiftsweep.load("run").trials.status) == ["done", "done"]
