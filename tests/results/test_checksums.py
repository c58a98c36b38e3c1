"""Damage is always noticed, and a newer release's record is never taken for it."""

import json
import random
import shutil
from pathlib import Path

import pytest
from harness import SEARCH, TESTS, command, ride_here, tiny, train_here, write_spec

import shiftsweep
from shiftsweep.errors import InputError
from shiftsweep.results.report.tables import parquet
from shiftsweep.results.report.tables.solutions import RideFiles
from shiftsweep.results.store.envelope import DamagedError, seal, unseal
from shiftsweep.results.store.records import Heartbeat
from shiftsweep.results.store.store import Spending, Store

SEARCHED = tiny(methods=["sparse_irm"], seeds=1, search=SEARCH | {"trials": 3})


def flipped(content, bit):
    changed = bytearray(content)
    changed[bit // 8] ^= 1 << bit % 8
    return bytes(changed)


def flips(paths, count):
    """Each of `paths` in turn has one bit flipped, until the next is asked for."""
    chance = random.Random(0)
    for number in range(count):
        path = paths[number % len(paths)]
        content = path.read_bytes()
        path.write_bytes(flipped(content, chance.randrange(8 * len(content))))
        yield path
        path.write_bytes(content)


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.suffix != ".lock"}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A run with records of every kind."""
    folder = tmp_path_factory.mktemp("checksums") / "run"
    run, _ = train_here(SEARCHED, folder)
    store, record = Store(folder), next(iter(run.contents.records.values()))
    store.write_trial_plan(record.plan)
    store.write_selection(run.contents.plan, record.plan.trial_id, 0, 0.5)
    store.write_heartbeat(Heartbeat(0, 0, 0, 1, None, has_ended=True))
    store.write_spending(Spending(1, 0))
    store.write_file_digests("data", {"a.csv": "0"})
    store.add_provenance({"started": "then"})
    parquet.write_table(folder / "metrics.parquet", parquet.metrics_tables(run.contents.records.values()))
    parquet.write_table(folder / "proposals.parquet", [parquet.proposals_table(run.cells)])
    parquet.write_table(folder / "trials.parquet", [parquet.trials_table(run.contents, run.cells)], run.contents)
    return folder


@pytest.mark.parametrize("indent", [None, 2])
def test_every_flipped_bit_of_a_record_is_damage(indent):
    content = seal({"trial_id": "é", "merit": 0.25}, indent)
    assert unseal(content, "pick", dict, "place") == {"trial_id": "é", "merit": 0.25}
    for bit in range(8 * len(content)):
        with pytest.raises(DamagedError):
            unseal(flipped(content, bit), "pick", dict, "place")


def test_every_record_has_a_version_and_a_checksum(stored):
    paths = list(stored.rglob("*.json"))
    assert {"attachments", "planned", "results", "studies", "picks", "data"} <= {
        p for path in paths for p in path.parts
    }
    assert {tuple(json.loads(path.read_bytes()))[:2] for path in paths} == {("checksum", "format_version")}


def test_a_flipped_bit_in_the_store_is_named(stored):
    shutil.copytree(stored, "run")
    read = ("store/plan.json", "store/attachments/*", "store/results/*", "store/studies/*/*", "provenance.json")
    for path in flips(sorted(path for pattern in read for path in Path("run").glob(pattern)), 120):
        try:
            (said,) = shiftsweep.load("run").contents.warnings
        except InputError as error:
            said = str(error)
        assert said.startswith((f"{path} is damaged", f"{path}: damaged"))


@pytest.mark.parametrize("pattern", ["results/*", "studies/*/*", "attachments/*"])
def test_export_does_not_choose_without_a_damaged_record(stored, pattern):
    shutil.copytree(stored, "run")
    path = min(Path("run/store").glob(pattern))
    path.write_bytes(flipped(path.read_bytes(), 400))
    with pytest.raises(InputError, match=f"^{path} is damaged, so the best trial is not known"):
        shiftsweep.export("run", "model")
    assert not Path("model").exists()


def test_the_ways_on_from_a_damaged_result_that_export_names_all_work():
    run, _ = train_here(tiny(methods=["erm"]), "run")
    best = shiftsweep.export(run, "model")["trial_id"]
    (other,), path = run.contents.records.keys() - {best}, Path(f"run/store/results/{best}.json")
    path.write_text("{")
    assert shiftsweep.export("run", "model", trial=other)["trial_id"] == other
    train_here("run", "run")
    assert shiftsweep.export("run", "model")["trial_id"] == best
    path.unlink()
    assert "the sweep is not finished" in " ".join(shiftsweep.export("run", "model")["warnings"])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *(("provenance.json", text) for text in ('{"runs": 5}', '{"runs": [5]}', '{"runs": {"a": 1}}', "[]", "null")),
        ("store/spent.json", '["a", "b"]'),
        ("store/data/data.json", "5"),
    ],
)
def test_other_json_in_a_records_place_is_damage(name, text):
    Path("run/store/data").mkdir(parents=True)
    Path("run", name).write_text(text)
    store = Store(Path("run"))
    assert (store.read_provenance(), store.read_spending(), store.read_file_digests("data")) == ([], (0, 0), None)
    assert store.warnings == [f"run/{name} is damaged and counts as missing"]


def test_a_damaged_plan_is_written_again_and_nothing_is_trained(stored):
    shutil.copytree(stored, "run")
    Path("run/store/plan.json").write_bytes(flipped(whole := Path("run/store/plan.json").read_bytes(), 400))
    assert train_here("run", "run")[1] == []
    assert json.loads(Path("run/store/plan.json").read_bytes())["cells"] == json.loads(whole)["cells"]


def test_a_folder_without_its_plan_continues_in_place(stored):
    shutil.copytree(stored, "run")
    Path("run/store/plan.json").unlink()
    run, trained = train_here("run", None)
    assert (run.folder.resolve(), trained) == (Path("run").resolve(), [])


@pytest.mark.usefixtures("changed_defaults")
def test_a_folder_without_its_store_is_trained_again_only_when_asked_and_with_its_own_defaults(stored):
    shutil.copytree(stored, "run", ignore=shutil.ignore_patterns("store"))
    result = command("run", "run")
    assert (result.exit_code, "its store/ is gone" in result.stderr, Path("runs").exists()) == (2, True, False)
    first = train_here("run", "again", stop_after=1)[0].contents.plan
    assert first.cells[0].config == shiftsweep.load("run").contents.plan.cells[0].config


def test_a_flipped_bit_in_the_tables_changes_no_summary_silently(stored):
    shutil.copytree(stored, "run", ignore=shutil.ignore_patterns("store"))
    whole, refusals = shiftsweep.load("run").summary, []
    for _ in flips(sorted(Path("run").glob("*.parquet")), 60):
        try:
            assert shiftsweep.load("run").summary.equals(whole)
        except InputError as error:
            refusals.append(str(error))
    assert refusals
    assert all("damaged" in refusal for refusal in refusals)


def test_a_ride_with_a_flipped_bit_is_taken_again():
    whole = ride_here(TESTS / "fixtures/format-1/ridges/spec.yaml")
    (folder,) = Path("run/ridges").iterdir()
    for path in flips(sorted(folder.iterdir()), 120):
        files = RideFiles(Path("run"), folder.name)
        files.read_facts()
        assert files.warnings == [f"{path} is cut short or damaged; its rides are taken again"]
    path = Path("run", whole.ridges.set_index("fingerprint").file["1+"])
    content = path.read_bytes()
    path.write_bytes(content.replace(solution := whole.solution("1+").tobytes(), flipped(solution, 0)))
    with pytest.raises(InputError, match="damaged"):
        whole.solution("1+")
    shutil.rmtree("run/store/results")
    assert ride_here(TESTS / "fixtures/format-1/ridges/spec.yaml").solution("1+").tobytes() == solution


@pytest.mark.parametrize(
    "pattern", ["store/plan.json", "store/attachments/*", "store/results/*", "store/studies/*/*", "provenance.json"]
)
@pytest.mark.parametrize("change", [{"format_version": 3}, {"unknown": 1}], ids=["version", "key"])
def test_a_newer_record_gets_one_line_and_stays(stored, pattern, change):
    shutil.copytree(stored, "run")
    path = min(Path("run").glob(pattern))
    path.write_bytes(newer := seal(change))
    for arguments in (["report", "run"], ["run", write_spec(SEARCHED), "--out", "run"]):
        result = command(*arguments)
        assert result.exit_code == 2
        (line,) = result.stderr.splitlines()
        assert (str(path) in line, line.endswith("upgrade it"), "damaged" in line) == (True, True, False)
    assert path.read_bytes() == newer


def test_a_newer_folder_with_a_damaged_plan_is_left_alone(stored):
    shutil.copytree(stored, "run")
    Path("run/provenance.json").write_bytes(seal({"format_version": 3}))
    Path("run/store/plan.json").write_text("{")
    before = files_in("run")
    with pytest.raises(InputError, match="format 3"):
        shiftsweep.run(SEARCHED, "run")
    assert files_in("run") == before
