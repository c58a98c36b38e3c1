"""What is said when a spec or its data is not the one that a folder's trials had."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from harness import SEARCH, command, tiny, train_here, write_spec
from PIL import Image

import shiftsweep
from shiftsweep.results.store.store import Store
from shiftsweep.sweeps.data.arrays import ArrayDataSet
from shiftsweep.sweeps.data.image_files.fingerprints import hash_ends
from shiftsweep.sweeps.data.images import ImageDataSet

SHORT = {"train": {"steps": 2}, "model": {"width": 4}, "methods": ["erm"], "seeds": 1}
IMAGES = SHORT | {"data": {"name": "images", "folder": "img", "size": 8, "test_env": "b"}}
TABLES = SHORT | {"data": {"name": "table", "files": ["a.csv", "b.csv"], "target": "y"}}


def mark_as_migrated():
    store = Store(Path("run"))
    store.write_plan(replace(store.read_plan(), began_in_format_1=True))


def changes(spec):
    return shiftsweep.dry_run(spec, "run").attrs.get("changes")


def write_table(name, seed):
    rows = np.random.default_rng(seed).normal(size=(30, 2))
    pd.DataFrame({"x": rows[:, 0], "y": rows[:, 1] > 0}).to_csv(name, index=False)


@pytest.fixture
def images():
    random = np.random.default_rng(0)
    for path in (Path("img", site, kind, f"{n}.bmp") for site in "ab" for kind in ("cat", "dog") for n in range(3)):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(256, size=(80, 80, 3), dtype=np.uint8)).save(path)


def edit_middle(path=Path("img/a/cat/1.bmp")):
    status, content = path.stat(), bytearray(path.read_bytes())
    content[len(content) // 2] ^= 255
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def swap():
    for source, target in (("cat/0", "spare"), ("dog/0", "cat/0"), ("spare", "dog/0")):
        Path(f"img/a/{source}.bmp").rename(f"img/a/{target}.bmp")


def relabel():
    Path("img/a/cat/2.bmp").rename("img/a/dog/3.bmp")


@pytest.mark.usefixtures("images")
@pytest.mark.parametrize(
    ("change", "said"),
    [
        (edit_middle, "data that changed: img/a/cat/1.bmp\n"),
        (swap, "data that changed: img/a/cat/0.bmp, img/a/dog/0.bmp\n"),
        (relabel, "data that is new: img/a/dog/3.bmp\n  data that is gone: img/a/cat/2.bmp\n"),
    ],
)
def test_a_changed_image_is_named_and_its_old_trials_are_not_reported(change, said):
    train_here(IMAGES, "run")
    assert changes(IMAGES) is None
    change()
    assert said + "0 of its 1 finished trials are used again" in changes(IMAGES)
    assert sorted(train_here(IMAGES, "run")[0].trials.role) == ["reported", "unused"]


def digest_of_the_ends(data_set):
    ends = (hash_ends((data_set.root / name).read_bytes()).digest() for name in data_set.names)
    return data_set.digest_with(np.frombuffer(b"".join(ends), np.uint64))


@pytest.mark.usefixtures("images")
def test_a_folder_of_an_earlier_release_keeps_its_trials_until_an_image_changes(monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(ImageDataSet, "digest", property(digest_of_the_ends))
        (first,) = train_here(IMAGES, "run")[1]
    assert first.config.data.digest == "040c084a9fc30933"  # As in the release c0e2f3d.
    mark_as_migrated()
    shiftsweep.export("run", "before.safetensors", force=True)
    run, trained = train_here(IMAGES | {"seeds": 2}, "run")
    assert ([plan.seed for plan in trained], run.ok) == ([1], True)
    shiftsweep.export("run", "model.safetensors", force=True)
    edit_middle()
    assert len(train_here(IMAGES | {"seeds": 2}, "run")[1]) == 2


def test_the_same_bytes_in_another_shape_or_type_are_other_arrays(monkeypatch):
    spec = SHORT | {"data": {"name": "arrays", "files": ["a.npz"], "target": "y"}}
    inputs, labels = np.arange(240, dtype=np.int32).reshape(20, 2, 6), np.arange(20) % 2
    np.savez("a.npz", x=inputs, y=labels)
    with monkeypatch.context() as earlier:
        earlier.setattr(ArrayDataSet, "digest", property(lambda data: data.digest_with(data.fingerprints())))
        (first,) = train_here(spec, "run")[1]
    assert first.config.data.digest == "a2219438d82e8550"  # As in the release ca4ac87.
    mark_as_migrated()
    shiftsweep.export("run", "model.safetensors", force=True)
    assert [plan.seed for plan in train_here(spec | {"seeds": 2}, "run")[1]] == [1]
    for changed in (inputs.reshape(20, 3, 4), inputs.view(np.float32)):
        np.savez("a.npz", x=changed, y=labels)
        assert len(train_here(spec, "run")[1]) == 1


def test_a_changed_table_is_named_and_a_merged_report_keeps_its_runs_apart():
    write_table("a.csv", 0), write_table("b.csv", 1)
    train_here(TABLES, "run")
    train_here(TABLES | {"methods": ["irm"], "data": TABLES["data"] | {"files": ["./a.csv", "./b.csv"]}}, "same")
    assert set(shiftsweep.load("run", "same").summary.method) == {"erm", "irm"}
    write_table("b.csv", 2)
    assert "data that changed: b.csv\n" in changes(TABLES)
    train_here(TABLES | {"methods": ["irm"]}, "other")
    assert set(shiftsweep.load("run", "other").summary.method) == {"erm (run)", "irm (other)"}
    assert "these runs have different data (contents)" in command("report", "run", "other").stderr


@pytest.mark.usefixtures("undrawn_figures")
def test_a_different_spec_says_what_differs_and_what_is_kept():
    train_here(tiny(), "run")
    changed = tiny(methods=["erm", "sparse_irm", "rex"], seeds=1)
    changed["train"]["keep"] = 0.25
    assert changes(changed).splitlines() == [
        "run holds a different sweep:",
        "  methods added: rex",
        "  seeds: 0, 1 → 0",
        "  keep: 0.5 → 0.25 (for sparse_irm)",
        "1 of its 4 finished trials are used again. The others stay in the folder, but leave the report unless a "
        "later spec asks for them.",
    ]
    assert "search.trials: none → 10" in changes(tiny(search=SEARCH))
    assert changes(tiny(limits={"hours": 1}, resources={"cpus": 2})) is None
    assert "methods removed: sparse_irm" in command("run", write_spec(tiny(methods=["erm"])), "--out", "run").stderr


def test_a_penalty_on_a_single_environment_gets_a_warning():
    def warned(**changes):
        spec = tiny(methods=["erm", "sparse_erm", "sparse_irm", "rex", "group_dro"], **changes)
        warnings = shiftsweep.dry_run(spec, "run").attrs["warnings"]
        return [warning.partition(":")[0] for warning in warnings if "single training environment" in warning]

    alone = {"name": "plugins:Blobs", "environments": 1}
    assert warned(data=alone) == ["sparse_irm", "rex", "group_dro"]
    assert warned(rule="leave_one_out") == ["sparse_irm", "rex"]  # Here GroupDRO has groups to compare.
    assert warned() == []
