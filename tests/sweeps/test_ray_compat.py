"""Each private name of Ray in compat.py still means what it did. A failure here after an upgrade says what moved."""

import ast
import gc
import inspect
import logging
import os
import re
import subprocess
import sys
from importlib import import_module
from types import SimpleNamespace

import pytest
import ray
from ray import tune
from ray.job_submission import JobSubmissionClient

from shiftsweep.sweeps.executors.on_ray import compat
from shiftsweep.sweeps.executors.on_ray.node_check import package_files

COMPAT = "sweeps/executors/on_ray/compat.py"
PUBLIC_MODULES = {
    "ray",
    "ray.air",
    "ray.exceptions",
    "ray.job_submission",
    "ray.train",
    "ray.tune",
    "ray.tune.schedulers",
    "ray.tune.search",
    "ray.util.scheduling_strategies",
}
CLIENT_HOOKS = re.compile(r"\b(?:_do_request|_raise_error)\b")


def find(path):
    module, _, names = path.partition(":")
    try:
        found = import_module(module)
        for name in filter(None, names.split(".")):
            found = getattr(found, name)
    except (ImportError, AttributeError) as error:
        pytest.fail(f"Ray {ray.__version__} has no {path} ({error}); update {COMPAT}")
    return found


def assert_mentions(path, text):
    assert text in inspect.getsource(find(path)), f"in Ray {ray.__version__}, {path} lacks `{text}`; update {COMPAT}"


def test_loopback_only_changes_the_address_that_ray_binds(monkeypatch):
    services = find("ray._private.services")
    monkeypatch.setattr(find("ray._private.worker"), "_global_node", None)
    monkeypatch.setattr(find("ray._private.ray_constants"), "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr(services, "node_ip_address_from_perspective", lambda address: "outside")
    with compat.loopback_only():
        assert services.get_node_ip_address() == "127.0.0.1"
    assert services.get_node_ip_address() == "outside"


def test_the_dashboard_starts_only_through_the_method_that_is_replaced():
    assert_mentions("ray._private.node:Node.start_head_processes", "self.start_api_server(")
    node = find("ray._private.node:Node")
    assert inspect.getsource(node).count(" ray._private.services.start_api_server(") == 1
    assert_mentions("ray._private.node:Node.start_api_server", " ray._private.services.start_api_server(")
    with compat.without_dashboard():
        assert node.start_api_server(None, include_dashboard=False, raise_on_failure=False) is None


def test_the_monitors_start_only_through_what_is_replaced():
    assert_mentions("ray._private.node:Node.start_head_processes", "self.start_monitor()")
    assert_mentions("ray._private.node:Node.start_ray_processes", "self.start_log_monitor()")
    assert_mentions("ray._private.services:start_raylet", "utils.get_dashboard_dependency_error() is not None")
    with compat.without_monitors():
        assert find("ray._private.utils:get_dashboard_dependency_error")() is not None


def test_the_raylet_gets_an_idle_agent_and_starts_no_worker_in_advance(monkeypatch, tmp_path):
    services, node = find("ray._private.services"), "ab" * 28
    given = {"session_dir": tmp_path, "node_id": node, "dashboard_agent_command": "x", "num_prestart_python_workers": 8}
    for name in given:
        assert_mentions("ray._private.services:start_raylet", f'"--{name}=')
    monkeypatch.setattr(services, "start_ray_process", lambda command, kind: command)
    with compat.without_monitors():
        assert services.start_ray_process(["gcs_server", "--a=b"], "gcs") == ["gcs_server", "--a=b"]
        _, *flags = services.start_ray_process(["raylet", *(f"--{key}={given[key]}" for key in given)], "raylet")
    assert (len(flags), flags[3]) == (4, "--num_prestart_python_workers=0")
    assert flags[2].startswith(f"--dashboard_agent_command={sys.executable} ")
    assert inspect.getsource(find("ray.dashboard.agent")).count("persist_port(") == 4
    assert [path.read_text() for path in tmp_path.iterdir()] == ["-1"] * 3


def test_a_fork_reads_its_own_variables(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("RAY_health_check_initial_delay_ms", "12345")
        compat.reread_environment()
        assert ray._config.health_check_initial_delay_ms() == 12345
    compat.reread_environment()


def test_work_is_done_once_rays_processes_are_launched(monkeypatch):
    assert_mentions("ray._private.node:Node.__init__", "self.start_ray_processes()")
    node, events = find("ray._private.node:Node"), []
    monkeypatch.setattr(node, "start_ray_processes", events.append)
    with compat.while_ray_starts(lambda: events.append("work")):
        node.start_ray_processes("launch")
    assert events == ["launch", "work"]


def test_the_request_for_widgets_is_logged_below_a_warning():
    assert find("ray.widgets.util:logger").name == "ray.widgets.util"
    assert_mentions("ray.widgets.util:_has_missing", "logger.info(")


def test_the_news_of_a_dead_worker_is_printed_by_the_function_that_is_replaced(capsys):
    assert_mentions("ray._private.worker:listen_error_messages", " print_to_stdstream(")
    worker, message = find("ray._private.worker"), {"lines": ["a worker died"], "pid": "raylet", "is_err": False}
    with compat.without_worker_messages():
        worker.print_to_stdstream(message, ignore_prefix=False)
    assert capsys.readouterr().out == ""
    worker.print_to_stdstream(message, ignore_prefix=False)
    assert "a worker died" in capsys.readouterr().out


def test_a_token_replaces_the_one_that_ray_has_cached(monkeypatch):
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    loader = find("ray._raylet:AuthenticationTokenLoader").instance()
    with compat.using_token("first"):
        assert loader.get_raw_token() == "first"
        with compat.using_token("second"):
            assert loader.get_raw_token() == "second"
        assert loader.get_raw_token() == "first"


def test_ray_init_takes_the_option_for_its_folder():
    (name,) = compat.temp_folder_option("folder")
    assert_mentions("ray:init", f'kwargs.pop("{name}"')


def test_the_autoscalers_node_types_are_read(monkeypatch):
    groups = [{"resources": {"CPU": 4, "GPU": 1}, "max_count": 8}, {"resources": {"CPU": 2}, "max_count": -1}]
    published = find("ray.core.generated.autoscaler_pb2:ClusterConfig")(node_group_configs=groups)
    stored = [None, published.SerializeToString()]
    accessor = SimpleNamespace(get_internal_kv=lambda *key: stored.pop(0))
    monkeypatch.setattr(find("ray._private.state:state"), "_connect_and_get_accessor", lambda: accessor)
    assert compat.autoscaler_node_types() == []
    assert compat.autoscaler_node_types() == [({"CPU": 4, "GPU": 1}, 8), ({"CPU": 2}, -1)]


def test_tunes_workers_get_our_runtime_environment_and_no_aws_key(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-a-key")
    monkeypatch.setattr(ray, "remote", lambda runtime_env: lambda trainable: runtime_env)
    assert_mentions("ray.tune.execution.tune_controller:TuneController", "self._class_cache.get(")
    cache = find("ray.tune.execution.class_cache:_ActorClassCache")
    with compat.with_tunes_workers_in({"py_executable": "ours"}):
        assert cache().get(tune.Trainable) == {"py_executable": "ours"}
    assert "AWS_SECRET_ACCESS_KEY" in cache().get(tune.Trainable)["env_vars"]


def test_tune_takes_a_kill_for_memory_as_a_death_only_with_help():
    kind, errors = find("ray.air.execution._internal.actor_manager:RayActorManager"), []
    manager = SimpleNamespace(_failed_actor_ids=set(), _cleanup_actor=lambda tracked_actor: None)
    actor = SimpleNamespace(actor_id=1, _on_error=lambda _, error: errors.append(str(error)))
    task, killed = SimpleNamespace(_tracked_actor=actor, _on_error=None), ray.exceptions.OutOfMemoryError("full")
    with pytest.raises(RuntimeError, match="unexpected exception"):
        kind._actor_task_failed(manager, task, killed)
    with compat.surviving_memory_kills():
        kind._actor_task_failed(manager, task, killed)
    assert errors == ["OutOfMemoryError: full"]


def test_a_trainable_imports_ipython_through_the_function_that_is_replaced():
    assert_mentions("ray.tune:Trainable.__init__", " disable_ipython()")
    original = find("ray.tune.trainable.trainable:disable_ipython")
    with compat.without_ipython():
        assert find("ray.tune.trainable.trainable:disable_ipython") is not original


@pytest.mark.parametrize("mode", ["WORKER_MODE", "SCRIPT_MODE"])
def test_only_a_worker_pauses_its_garbage_collection(mode, monkeypatch):
    monkeypatch.setattr(find("ray._private.worker:global_worker"), "mode", find(f"ray._private.worker:{mode}"))
    with compat.importing_quickly():
        with compat.importing_quickly():
            pass
        assert gc.isenabled() == (mode == "SCRIPT_MODE")
    assert gc.isenabled()


@pytest.mark.parametrize("name", compat._UPLOAD_LOGGERS)
def test_uploads_are_logged_under_the_names_that_are_quieted(name):
    assert logging.getLogger(name) in [item for item in vars(find(name)).values() if isinstance(item, logging.Logger)]


def test_the_jobs_client_talks_through_the_hooks():
    class Client(compat.JobClientHooks, JobSubmissionClient):
        def __init__(self):
            pass

        def request(self, method, endpoint, **options):
            return SimpleNamespace(status_code=503, endpoint=endpoint)

        def raise_refusal(self, response):
            raise LookupError(response.endpoint)

    with pytest.raises(LookupError, match="/api/jobs/"):
        Client().list_jobs()
    parameters = inspect.signature(find("ray.job_submission:JobSubmissionClient._do_request")).parameters
    assert list(parameters) == ["self", "method", "endpoint", "data", "json_data", "kwargs"]


def test_the_environment_is_restored_but_for_what_the_user_set_in_the_block(monkeypatch):
    for name in ("KEPT", "RAY_REMOVED", "USERS"):
        monkeypatch.setenv(name, "before")
    before = dict(os.environ)
    with compat.temporary_environment({"KEPT": "inside", "GIVEN": "inside"}):
        assert (os.environ["KEPT"], os.environ["GIVEN"]) == ("inside", "inside")
        os.environ.update(RAY_ADDED="inside", USERS="inside")
        del os.environ["RAY_REMOVED"]
    assert dict(os.environ) == before | {"USERS": "inside"}


def test_importing_compat_does_not_import_ray():
    module = "shiftsweep.sweeps.executors.on_ray.ray_session"
    code = f"import sys, {module}; print({{'ray', 'requests'}} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def private_names(code):
    """Modules of Ray that are not listed as public, and underscored names that a file using Ray does not define."""
    nodes = list(ast.walk(ast.parse(code)))
    imports = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    froms = [node for node in nodes if isinstance(node, ast.ImportFrom)]
    taken = [(node.module or "", alias.name) for node in froms for alias in node.names]
    strings = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    modules = {name for name in [*imports, *dict(taken), *strings] if re.fullmatch(r"ray(\.\w+)*", name)}
    found = modules - PUBLIC_MODULES
    if not modules:
        return found
    names = {name for module, name in taken if module in modules}
    for node in nodes:
        if isinstance(node, ast.keyword) and node.arg:
            names.add(node.arg)
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
            names.add(node.attr)
    return found | {name for name in names if re.match(r"_[a-zA-Z]", name)} | set(CLIENT_HOOKS.findall(code))


@pytest.mark.parametrize(
    "code",
    [
        "from ray._private import state",
        "import ray.tune.execution.tune_controller",
        "from ray import _raylet",
        "import ray\nray._private.worker.global_worker",
        "import ray\nray.init(_temp_dir='folder')",
        "import logging\nlogging.getLogger('ray.dashboard.modules.dashboard_sdk')",
        "from ray.job_submission import JobSubmissionClient as Base\nclass Client(Base):\n  def _do_request(self): ...",
    ],
)
def test_a_private_name_is_noticed(code):
    assert private_names(code)


def test_no_other_file_names_a_private_part_of_ray_and_none_uses_mock():
    sources = {name: path.read_text() for name, path in package_files().items() if name.endswith(".py")}
    assert private_names(sources[COMPAT])
    others = {name: private_names(code) for name, code in sources.items() if name != COMPAT and "ray" in code}
    assert {name: found for name, found in others.items() if found} == {}
    assert [name for name, code in sources.items() if re.search(r"^\s*(from|import) unittest", code, re.M)] == []
