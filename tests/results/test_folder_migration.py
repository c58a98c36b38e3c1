"""Reading a folder of an earlier format, and upgrading it on disk."""

import itertools
import json
import shutil
from pathlib import Path

import pytest
from harness import TESTS

import shiftsweep
from shiftsweep.results.migrations.folders import FORMAT_VERSION, migrate
from shiftsweep.results.report.tables.card import card_tables
from shiftsweep.results.store import store
from shiftsweep.results.store.attachments import Card, ShiftAnalysis
from shiftsweep.results.store.run_folder import claim

OLD = TESTS / "fixtures/format-1"


class Killed(BaseException):
    pass


def records_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*.json")}


def seen_in(folder):
    run = shiftsweep.load(folder)
    tables = [table.to_csv() for table in (run.trials, run.metrics, run.proposals, run.ridges)]
    return tables, run.contents.plan, run.contents.attachments, run.contents.provenance, run.contents.warnings


def test_reading_writes_nothing():
    def stamps():
        return {path: path.stat().st_mtime_ns for path in Path("run").rglob("*")}

    shutil.copytree(OLD / "own-data", "run")
    before = stamps()
    assert "No method" in shiftsweep.report("run")
    assert set(shiftsweep.dry_run("run").status) == {"done"}
    assert stamps() == before


@pytest.mark.parametrize("name", ["own-data", "training", "ridges", "user-method"])
def test_an_upgrade_survives_a_kill_before_each_write(name, monkeypatch):
    whole, write = seen_in(OLD / name), store.write_atomically
    with claim(shutil.copytree(OLD / name, Path("undisturbed"))):
        upgraded = records_in("undisturbed")
    assert {json.loads(content)["format_version"] for content in upgraded.values()} == {FORMAT_VERSION}

    for survived in range(len(upgraded) + 1):
        folder, writes = shutil.copytree(OLD / name, Path(str(survived))), itertools.count()

        def write_or_die(path, content, writes=writes, survived=survived):
            if next(writes) >= survived:
                raise Killed
            write(path, content)

        with monkeypatch.context() as patch:
            patch.setattr(store, "write_atomically", write_or_die)
            with pytest.raises(Killed), claim(folder):
                pass
        assert seen_in(folder) == whole
        # A release that can read the plan finds no trial that it would take for damaged.
        changed = {path.parts[0] for path, content in records_in(folder / "store").items() if b"checksum" in content}
        assert "plan.json" in changed or changed <= {"attachments"}
        with claim(folder):
            assert records_in(folder) == upgraded
        assert not (folder / "store/upgrading").exists()
    assert seen_in("undisturbed") == whole


def test_a_damaged_old_record_gets_no_checksum():
    shutil.copytree(OLD / "own-data", "run")
    path = min(Path("run/store/results").iterdir())
    path.write_text(damaged := path.read_text().replace('"status"', '"statuq"'))
    with claim(Path("run")):
        assert path.read_text() == damaged
    assert shiftsweep.load("run").contents.warnings == [f"{path} is damaged and counts as missing"]


def test_a_trial_from_before_the_training_log_gets_one_and_a_timeline():
    record = next(
        r for r in shiftsweep.load(OLD / "training").contents.records.values() if r.plan.label == "sparse_irm"
    )
    assert record.timeline == [(2, "mask freezes"), (3, "penalty starts")]
    assert record.log.columns("risk", "log").tolist() == record.curves.columns("loss", "train").tolist()


def test_none_in_a_users_own_field_stays_none():
    old = json.loads((TESTS / "fixtures/shared-names-ca4ac87/store/plan.json").read_text())
    old["cells"][0]["config"]["train"] |= {"bins": None, "risk_balance": None}
    settings = migrate("plan", old, 1)["cells"][0]["config"]["method"]["settings"]
    assert (settings["bins"], settings["risk_balance"]) == (None, 0)


def test_shift_findings_leave_the_plan_for_a_file():
    plan = shutil.copytree(OLD / "own-data", Path("run")) / "store/plan.json"
    shift = {"version": 2, "data": "id", "findings": {"sites": []}}
    plan.write_text(json.dumps(json.loads(plan.read_text()) | {"shift": shift}))
    with claim(Path("run")) as upgraded:
        assert upgraded.read_attachments().shift == ShiftAnalysis(2, "id", {"sites": []})
    assert not {"shift", "card", "attachments"} & json.loads(plan.read_text()).keys()


def test_an_old_card_gets_its_numbers_back_and_reads_the_same():
    environments = [
        ["north", "1,234", "<1%", "a, b: 5%, 10%: 42%, c: 0%, d: 29%, e: 7%, …"],
        ["south", "7", "57%", "mean -1.5e+06, sd 0.25"],
    ]
    columns = [
        ["age", "number", "0%", "-2.5891 to 1e+07"],
        ["day", "date", "100%", "none"],
        ["hour", "time", "3%", "08:30 to 23:05"],
        ["town", "category", "0%", "A, B, C, D, … (1,200)"],
        ["ward", "category", "0%", "a to b"],
    ]
    old = json.loads((OLD / "own-data/store/plan.json").read_text())
    old["card"] |= {"environments": environments, "columns": columns}
    card = Card.from_json(migrate("plan", old, 1)["attachments"]["card"])
    environments[1][3], columns[0][3] = "mean -1,500,000, sd 0.25", "-2.5891 to 10000000"
    assert [rows for _, rows in card_tables(card)] == [environments, columns]
    north, south = card.environments
    assert (north.rows, north.class_shares[1], south.mean) == (1234, ("10%", 0.42), -1.5e6)
    assert (card.columns[0].highest, card.columns[3].category_count) == (1e7, 1200)


@pytest.mark.parametrize(
    ("settings", "seeks"),
    [({}, False), ({"penalty_weight": 0}, False), ({"penalty_weight": 9}, True), ({"coral_weight": 1.0}, True)],
)
def test_an_old_result_says_whether_its_method_sought_invariance(settings, seeks):
    old = json.loads(next((OLD / "training/store/results").glob("*.json")).read_text())
    old["plan"]["config"]["train"] |= {"penalty_weight": None} | settings
    assert migrate("result", old, 1)["seeks_invariance"] is seeks


def test_an_old_rides_score_of_the_first_test_environment_is_named_so():
    old = json.loads(next((OLD / "ridges/store/results").glob("*.json")).read_text())
    scores = {"test_accuracy": 0.9, "worst_env_accuracy": 0.2}
    rides = [ride | {"metrics": scores} for ride in old["rides"]]
    curves = {"steps": [1], "keys": [["test", "all", name] for name in scores], "values": [[0.9, 0.2]]}
    old |= {"rides": rides, "curves": curves, "search": old["search"] | {"metrics": list(scores)}}
    new, renamed = migrate("result", old, 1), {"first_test_accuracy": 0.9, "worst_env_accuracy": 0.2}
    assert new["rides"][0]["metrics"] == migrate("rides", rides, 1)["rides"][0]["metrics"] == renamed
    assert new["search"]["metrics"] == [name for _, _, name in new["curves"]["keys"][:2]] == list(renamed)
    alone = [rides[0] | {"metrics": {"test_accuracy": 0.9}}]
    assert migrate("rides", alone, 1)["rides"][0]["metrics"] == {"test_accuracy": 0.9}


def test_an_old_winners_spec_gives_its_stored_trials():
    shutil.copytree(OLD / "training", "run")
    trials = shiftsweep.load("run").trials.query("role == 'reported' and method == 'sparse_irm'")
    planned = shiftsweep.dry_run("run/best/sparse_irm.yaml", "run")
    assert list(planned.status) == ["done"] * len(trials)
