"""Run folders on remote storage: S3 on a test server, and filesystems with real folders through fsspec."""

import errno
import fcntl
import io
import logging
import pickle
import random
import signal
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import boto3
import fsspec
import pandas as pd
import pytest
from fsspec.implementations.local import LocalFileSystem
from harness import SEARCH, TESTS, sorted_rows, tiny, train_here
from moto.server import ThreadedMotoServer
from pyarrow import fs
from relay import Relay

import shiftsweep
from shiftsweep.errors import SweepError, one_line
from shiftsweep.results.store import lease
from shiftsweep.results.store.files import atomic_writer, write_atomically
from shiftsweep.results.store.places import RemotePath, files_under, locate, remove_folder
from shiftsweep.results.store.remote import filesystems, outages
from shiftsweep.results.store.remote.errors import StorageError, as_storage_error
from shiftsweep.results.store.remote.outages import riding_out_outages, stop_waiting
from shiftsweep.results.store.run_folder import claim
from shiftsweep.results.ui import watching
from shiftsweep.results.ui.catalog import Catalog, Glance

BEAT = 0.1


class FarDisk(LocalFileSystem):
    """The protocol `far`: a disk that can go away, and that will not rename onto a file."""

    protocol = "far"
    is_away = False
    # A connection that has broken stays so.
    is_broken = False

    def cat_file(self, path):
        if self.is_broken:
            raise EOFError
        return super().cat_file(path)

    @classmethod
    def _strip_protocol(cls, path):
        if cls.is_away:
            raise ConnectionResetError("gone away")
        return LocalFileSystem._strip_protocol(str(path).removeprefix("far://"))

    def mv(self, source, target):
        if not Path(target).exists():
            super().mv(source, target)


@pytest.fixture(scope="module")
def server():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch, Relay(server.get_host_and_port()[1]) as relay:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{relay.port}")
        patch.delenv("AWS_ENDPOINT_URL_S3", raising=False)
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "test")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        # The client's own retries take seconds, and would hide whether ours work.
        once = fs.AwsStandardS3RetryStrategy(max_attempts=1)
        patch.setattr(fs, "AwsStandardS3RetryStrategy", lambda max_attempts: once)
        boto3.client("s3").create_bucket(Bucket="lab")
        yield relay
    server.stop()


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", BEAT)
    monkeypatch.setattr(outages, "FIRST_PAUSE_SECONDS", 0.02)
    monkeypatch.setattr(outages, "PATIENCE_SECONDS", 20)
    monkeypatch.setattr(outages, "_outage", outages._Outage())


@pytest.fixture
def relay(server):
    yield server
    server.mend()


@pytest.fixture
def uri(relay):
    return f"s3://lab/my runs/{uuid.uuid4().hex}"


def test_the_live_page_follows_a_folder_of_runs_on_s3(uri, monkeypatch):
    monkeypatch.setattr(watching, "_FRESH_SECONDS", 0)
    train_here(tiny(seeds=1), f"{uri}/one", stop_after=1)
    catalog = Catalog(locate(uri))
    assert catalog.glance() == {"one": Glance("unfinished", 0, "1 done, 1 waiting")}
    assert catalog.watch("one").standing.state == "stopped"
    train_here(tiny(seeds=1), f"{uri}/one")
    assert (catalog.watch("one").standing.state, len(catalog.watch("one").run.ended)) == ("finished", 2)


@pytest.fixture
def far(tmp_path):
    fsspec.register_implementation("far", FarDisk, clobber=True)
    return f"fsspec+far://{tmp_path}/my runs"


@pytest.fixture(params=["uri", "far"])
def remote(request):
    return locate(request.getfixturevalue(request.param))


def wait_for(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def markers(folder):
    return {path.name: path.read_bytes() for path in (folder / "store/leases").glob("[0-9]*")}


def assert_same_metrics(found, expected):
    pd.testing.assert_frame_equal(sorted_rows(found.metrics), sorted_rows(expected.metrics), check_exact=True)


@pytest.mark.usefixtures("undrawn_figures")
def test_a_search_resumes_from_remote_storage_and_is_fetched_whole(remote):
    uri, spec = str(remote), tiny(methods=["sparse_irm"], seeds=1, search=SEARCH | {"trials": 3})
    train_here(spec, uri, stop_after=2)
    assert "not finished" in shiftsweep.report(uri)
    run, trained = train_here(spec, uri, outputs=True)
    assert len(trained) == 2
    expected = train_here(spec, "local")[0]
    for found in (run, shiftsweep.load(uri, from_tables=True), shiftsweep.fetch(uri, "fetched")):
        assert_same_metrics(found, expected)
    assert list(Path("fetched/best").iterdir())
    assert shiftsweep.run(spec, uri, quiet=True).ok
    with pytest.raises(shiftsweep.InputError, match="holds another run"):
        shiftsweep.fetch(uri, "local")


@pytest.mark.usefixtures("undrawn_figures")
def test_an_old_folder_is_upgraded_on_remote_storage_and_fetched_again(remote):
    old = TESTS / "fixtures/format-1/own-data"
    for name, path in files_under(old).items():
        write_atomically(remote / name, path.read_bytes())
    with claim(remote):
        records = [path for name, path in files_under(remote).items() if name.endswith(".json")]
    assert all(path.read_bytes().startswith(b'{"checksum"') for path in records)
    assert shiftsweep.fetch(str(remote), "fetched").finding() == shiftsweep.load(old).finding()
    (remote / "store/attachments/card.json").unlink()
    assert shiftsweep.fetch(str(remote), "fetched").contents.attachments.card is None


def test_files_and_folders_behave_alike_everywhere(remote):
    assert (remote.exists(), remote.glob("*"), files_under(remote)) == (False, [], {})
    for name in ("a/one.json", "a/deep/two.json", "ab/three.json", "a/one.json"):
        write_atomically(remote / name, name)
    assert (remote / "a").glob("*") == [remote / "a/one.json"]
    assert set(files_under(remote / "a")) == {"one.json", "deep/two.json"}
    assert ((remote / "a").exists(), (remote / "a").is_file()) == (True, False)
    (remote / "a/absent").unlink()
    remove_folder(remote / "a")
    with pytest.raises(FileNotFoundError):
        (remote / "a/one.json").read_bytes()
    assert {name: path.read_bytes() for name, path in files_under(remote).items()} == {
        "ab/three.json": b"ab/three.json"
    }


def test_a_write_that_breaks_off_leaves_the_old_file(remote):
    path = remote / "table.gz"
    write_atomically(path, "old")

    def break_off():
        with atomic_writer(path) as file:
            file.write(b"half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        break_off()
    assert path.read_bytes() == b"old"


def test_ctrl_c_in_an_upload_publishes_no_half(remote):
    class Interrupted(io.BytesIO):
        def read(self, size):
            if self.tell() == 3:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            return super().read(3)

    write_atomically(remote / "file", "old")
    with pytest.raises(KeyboardInterrupt):
        (remote / "file").upload(Interrupted(b"all of it"))
    time.sleep(0.2)
    assert [path.read_bytes() for path in remote.glob("*")] in ([b"old"], [b"all of it"])


def test_what_a_killed_writer_left_is_cleared(far):
    left, users = locate(far) / f"store/results/.{uuid.uuid4().hex}.partial", locate(far) / ".notes.partial"
    for path in (left, users):
        write_atomically(path, "half")
    with claim(locate(far)):
        assert (left.exists(), users.exists()) == (False, True)


def test_a_sweep_loses_nothing_to_outages(uri, relay):
    spec, lines = tiny(methods=["erm", "irm"], seeds=1), []
    relay.cut_now_and_then(requests_between=11, requests_lost=2)
    with riding_out_outages(lines.append):
        found = train_here(spec, uri)[0]
    assert_same_metrics(found, train_here(spec, "local")[0])
    assert len(lines) >= 6
    assert all("unavailable" in first and "is back" in second for first, second in zip(*[iter(lines)] * 2, strict=True))


@pytest.mark.parametrize("status", [None, 500, 503, 429])
def test_threads_wait_out_one_outage_together(uri, relay, status):
    folder, lines = locate(uri), []
    write_atomically(folder / "old", "old")
    relay.cut(status)
    with riding_out_outages(lines.append), ThreadPoolExecutor(4) as pool:
        with riding_out_outages():
            pass
        tasks = [
            pool.submit(write_atomically, folder / "sub/new", "new"),
            pool.submit((folder / "old").read_bytes),
            pool.submit((folder / "old").is_file),
            pool.submit(folder.glob, "*"),
        ]
        wait_for(lambda: len(outages._outage.waiting_threads) == 4)
        relay.mend()
        assert [task.result() for task in tasks] == [None, b"old", True, [folder / "old"]]
    assert (folder / "sub/new").read_bytes() == b"new"
    assert [line[:19] for line in lines] == ["the storage is unav", "the storage is back"]


def test_patience_runs_out_once_for_an_outage_and_returns_with_the_storage(uri, relay, monkeypatch):
    monkeypatch.setattr(outages, "PATIENCE_SECONDS", 0.5)
    path = locate(uri) / "file"

    def tries():
        before = relay.requests
        with riding_out_outages(), pytest.raises(SweepError, match="still unavailable after"):
            path.read_bytes()
        return relay.requests - before

    relay.cut(503)
    assert tries() > 2
    assert tries() == 1
    relay.mend()
    assert not path.exists()
    relay.cut(503)
    assert tries() > 2


def test_waiting_draws_none_of_a_trials_random_numbers():
    faults, before = [StorageError("read", "away", is_transient=True)] * 2, random.getstate()

    def operation():
        if faults:
            raise faults.pop()
        return "answer"

    with riding_out_outages():
        assert outages.with_patience(operation) == "answer"
    assert random.getstate() == before


def test_only_a_passing_fault_is_waited_for_and_only_when_asked(uri, relay):
    def assert_one_try():
        before = relay.requests
        with pytest.raises(StorageError, match=f"cannot read {uri}"):
            locate(uri).read_bytes()
        assert relay.requests == before + 1

    relay.cut(403)
    with riding_out_outages():
        assert_one_try()
    relay.cut(503)
    assert_one_try()
    with riding_out_outages():
        stop_waiting()
        assert_one_try()


def test_storage_that_is_away_is_not_taken_for_empty(remote, relay, monkeypatch):
    write_atomically(remote / "file", "there")
    relay.cut()
    monkeypatch.setattr(FarDisk, "is_away", True)
    file = remote / "file"
    for operation in (file.exists, file.read_bytes, file.unlink, lambda: remote.glob("*"), lambda: files_under(remote)):
        with pytest.raises(StorageError) as caught:
            operation()
        copy = pickle.loads(pickle.dumps(caught.value))
        assert (copy.is_transient, str(copy)) == (True, str(caught.value))
    with pytest.raises(shiftsweep.InputError, match="cannot be read"):
        shiftsweep.load(remote)


def test_a_broken_connection_of_fsspec_is_replaced(far):
    write_atomically(locate(far) / "file", "there")
    filesystems.connect("fsspec+far://")._arrow.handler.fs.is_broken = True
    with riding_out_outages():
        assert (locate(far) / "file").read_bytes() == b"there"


def test_hdfs_without_its_name_node_is_not_taken_for_empty(tmp_path):
    """Arrow's client then finds nothing, not even the root. Nor does a view of a folder that has been moved away."""
    (tmp_path / "root").mkdir()
    hadoop = filesystems._Hadoop(fs.SubTreeFileSystem(str(tmp_path / "root"), fs.LocalFileSystem()), "")
    look_up = hadoop._arrow
    hadoop._arrow = SimpleNamespace(get_file_info=lambda what: look_up.get_file_info("" if what == "/" else what))
    assert (hadoop.kind("run"), hadoop.files("run", recursive=False)) == ("missing", [])
    (tmp_path / "root").rmdir()
    for operation in (lambda: hadoop.kind("run"), lambda: hadoop.files("run", recursive=False)):
        with pytest.raises(ConnectionError):
            operation()


@pytest.mark.parametrize(
    ("error", "is_transient"),
    [
        (OSError("google::cloud::Status(UNAVAILABLE: Retry policy exhausted)"), True),
        (ValueError("google::cloud::Status(RESOURCE_EXHAUSTED: rate limit)"), True),
        (PermissionError(13, "google::cloud::Status(PERMISSION_DENIED: no access)"), False),
        (OSError("GetProperties failed. Azure Error: [ServerBusy] 503 The server is busy."), True),
        (OSError("GetProperties failed. Azure Error: [AuthorizationFailure] 403 Not authorized."), False),
        (OSError("When reading key 'timeout/503' in bucket 'lab': AWS Error ACCESS_DENIED during HeadObject"), False),
    ],
)
def test_the_errors_of_each_client_are_told_apart(error, is_transient):
    assert as_storage_error(error, "read").is_transient == is_transient


def test_an_error_repeats_no_credential(monkeypatch):
    monkeypatch.setenv("AZURE_CLIENT_SECRET", "hunter2-secret")
    error = OSError("https://me:hunter2@host/a?sv=1&sig=hunter2 refused hunter2-secret")
    assert str(as_storage_error(error, "read")) == "cannot read: https://host/a refused <AZURE_CLIENT_SECRET>"


def refuse_flock(*arguments):
    raise OSError(errno.ENOSYS, "Function not implemented")


@pytest.fixture(params=["uri", "far", "no flock", "localflock"])
def leased(request, monkeypatch, tmp_path):
    if request.param == "no flock":
        monkeypatch.setattr(fcntl, "flock", refuse_flock)
    elif request.param == "localflock":
        mounts = [
            SimpleNamespace(mountpoint=str(tmp_path), opts="rw,localflock"),
            SimpleNamespace(mountpoint="/", opts=""),
        ]
        monkeypatch.setattr("psutil.disk_partitions", lambda all: mounts)
    else:
        return locate(request.getfixturevalue(request.param))
    return tmp_path / "run"


def test_a_live_driver_is_refused_and_a_dead_one_is_not_in_the_way(leased, monkeypatch):
    for name in ("planned/trial.json", "leases/7-dead"):
        write_atomically(leased / "store" / name, "dead")
    with claim(leased) as store:
        assert [name[:2] for name in markers(leased)] == ["8-"]
        with monkeypatch.context() as patch:
            patch.setattr(lease, "_BEATS_UNTIL_DEAD", 200)
            with pytest.raises(shiftsweep.InputError, match="another sweep is running"), claim(leased):
                pass
    assert not store.lease_lost.is_set()
    monkeypatch.setattr(lease, "BEAT_SECONDS", 60)  # After a driver that ended in order, nothing is waited for.
    started = time.monotonic()
    with claim(leased):
        assert time.monotonic() - started < 15


def test_of_drivers_that_start_together_one_goes_on(uri, monkeypatch):
    monkeypatch.setattr(lease, "_BEATS_UNTIL_DEAD", 200)
    renew, together, begun = lease._renew, threading.Barrier(3), set()

    def renew_in_step(marker):
        is_first = len(begun) < 3
        begun.add(marker)
        if is_first:
            together.wait()
        renew(marker)

    monkeypatch.setattr(lease, "_renew", renew_in_step)
    with ExitStack() as stack, ThreadPoolExecutor(3) as pool:
        tasks = [pool.submit(stack.enter_context, claim(locate(uri))) for _ in range(3)]
        assert sorted(type(task.exception()).__name__ for task in tasks) == ["InputError", "InputError", "NoneType"]


def test_a_suspended_driver_learns_of_its_successor_and_leaves_its_marker_alone(uri, monkeypatch):
    """It stops at the worst moment: it has found the lease still its own, and is about to renew it."""
    folder, renew, asleep, wake = locate(uri), lease._renew, threading.Event(), threading.Event()

    def renew_late(marker):
        if marker.name.startswith("1-"):
            asleep.set()
            wake.wait(20)
        renew(marker)

    with ExitStack() as first_driver:
        first = first_driver.enter_context(claim(folder))
        monkeypatch.setattr(lease, "_renew", renew_late)
        assert asleep.wait(20)
        with claim(folder) as second:
            wake.set()
            assert first.lease_lost.wait(20)
            first_driver.close()
            time.sleep(2 * BEAT)
            ((name, content),) = markers(folder).items()
            assert (name[:2], content != b"released", second.lease_lost.is_set()) == ("2-", True, False)


def test_a_lease_outlasts_an_outage(uri, relay):
    folder, lines = locate(uri), []
    with claim(folder) as store, riding_out_outages(lines.append):
        relay.cut()
        time.sleep(7 * BEAT)
        relay.mend()
        before = markers(folder)
        wait_for(lambda: markers(folder) != before)
        assert markers(folder).keys() == before.keys()
    assert (store.lease_lost.is_set(), lines) == (False, [])


def test_a_missing_bucket_run_or_client_is_named(uri):
    with pytest.raises(shiftsweep.InputError, match=r"s3://nowhere/run.*(NO_SUCH_BUCKET|not exist)"):
        shiftsweep.run(tiny(), "s3://nowhere/run")
    with pytest.raises(shiftsweep.InputError, match="no such folder"):
        shiftsweep.load(uri)
    with pytest.raises(shiftsweep.InputError, match="tape:// is not a kind of storage"):
        shiftsweep.run(tiny(), "tape://lab/run")
    with pytest.raises(shiftsweep.InputError, match="Protocol not known: tape"):
        shiftsweep.load("fsspec+tape://lab/run")


@pytest.mark.parametrize("text", ["s3://lab/a/b", "S3://lab/a//b/", Path("s3://lab/a/b")])
def test_spellings_of_one_uri(text):
    assert locate(text) == RemotePath("s3://lab", "a/b")


@pytest.mark.parametrize(
    "text",
    [
        "gs://lab",
        "abfs://runs@lab.dfs.core.windows.net/a",
        "hdfs://me@node:8020/a",
        "hdfs:///a",
        "fsspec+sftp://me@lab/a",
    ],
)
def test_a_place_travels_as_its_uri(text):
    assert str(pickle.loads(pickle.dumps(locate(text)))) == text


@pytest.mark.parametrize(
    "text",
    [
        "s3://id:hunter2@lab/a",
        "s3://id:hun/ter2@lab",
        "s3://lab/a?key=hunter2",
        "s3://",
        "gs://lab/../hunter2",
        "abfs://account:hunter2@runs/a",
        "abfs://account@runs/a?sig=hunter2",
        "fsspec+sftp://me:12/ter2@lab/a",
        "fsspec+https://hunter2@lab/a",
        "fsspec+zip://a/b::ftp://me:hunter2@lab/c",
        Path("hdfs://node/a"),
    ],
)
def test_a_uri_with_more_than_a_place_is_refused_and_not_repeated(text):
    with pytest.raises(shiftsweep.InputError) as caught:
        locate(text)
    assert "ter2" not in str(caught.value)


def test_running_out_of_memory_is_named():
    import torch

    with pytest.raises(RuntimeError) as caught:
        torch.empty(2**55)
    assert one_line(caught.value).startswith("out of memory: set train.batch_size")
    assert one_line(torch.OutOfMemoryError("CUDA out of memory. Tried to allocate")).startswith("out of GPU memory: ")
