"""The image benchmarks from a spec to a report and an exported model."""

import json

import numpy as np
import pytest
from generated import cifar_arrays, save_coco, save_idx
from harness import tiny, train_here

import shiftsweep
from shiftsweep.core import ColoredDigits
from shiftsweep.search_spaces.source import open_spec
from shiftsweep.sweeps.cluster.shipping import gather
from shiftsweep.sweeps.worker.node_cache import cached_splits


def test_colored_object_runs_from_a_coco_folder_to_a_report_and_a_model(tmp_path):
    save_coco(tmp_path / "coco")
    sizes = {"train_size": 60, "val_size": 20, "test_size": 20}
    spec = {
        "data": {"name": "colored_object", "folder": "coco", "label_noise": 0} | sizes,
        "model": {"name": "resnet", "width": 2},
        "train": {"steps": 20, "lr": 0.03, "eval_every": 5, "probe": True, "keep": 0.7},
        "methods": {"oracle": {}, "sparse_irm": {"schedule": "paper"}},
        "seeds": 1,
    }
    train_here(spec, "run", outputs=True)
    run = shiftsweep.load("run", from_tables=True)
    oracle = run.summary.query("method == 'oracle' and rule == 'last'").set_index("metric")["mean"]
    assert (oracle["test_accuracy"], oracle["flip_rate"]) == (1, 0)
    assert "probe (%)" in run.table()
    marked = run.trials[["batch_norm" in json.loads(plan)["config"]["versions"] for plan in run.trials.plan]]
    assert list(marked.method) == ["sparse_irm"]
    figures = run.figures("last")
    assert [len(panel.images) for panel in figures["Sample images"].axes] == [1] * 5
    blind, sparse = (
        panel.images[0].get_array() for panel in figures["The representation when the shortcut flips"].axes[:2]
    )
    assert (blind.shape, blind.any(), sparse.any()) == ((16, 16), False, True)

    saved = shiftsweep.export("run", "model.safetensors", method="sparse_irm")
    assert not any("other weights" in warning for warning in saved["warnings"])
    assert len(shiftsweep.predict("model.safetensors", np.zeros((3, 3, 32, 32), np.float32))) == 3


def test_a_probe_without_a_known_shortcut_is_refused():
    with pytest.raises(shiftsweep.InputError, match=r"train\.probe: needs probe rows"):
        shiftsweep.dry_run({"data": "linear", "train": {"probe": True}})


def test_workers_that_share_the_data_share_its_probe_rows(tmp_path):
    built = ColoredDigits(train_size=10, val_size=10, test_size=10).build(0)
    shared = cached_splits(tmp_path, "digits", lambda: built)
    assert shared is not built
    assert all(map(np.array_equal, vars(shared.probe).values(), vars(built.probe).values()))


@pytest.mark.parametrize(("photos", "shipped"), [(None, "shiftsweep-data/cifar10.npz"), ("own.npz", "own.npz")])
def test_a_job_takes_the_photos_and_the_digits_with_it(tmp_path, photos, shipped):
    folder = save_idx(tmp_path / "data")
    for path in (folder / "cifar10.npz", "own.npz"):
        np.savez(path, **cifar_arrays())
    files = gather(open_spec({"data": {"name": "CIFARMNIST", "photos": photos}}, ()), folder, ()).files
    assert (len(files), shipped in files) == (5, True)


def test_a_users_own_setting_keeps_its_short_name_when_a_newer_one_shares_it():
    spec = tiny(model="plugins:WithSparsity", methods=["erm"], grid={"sparsity": [0.1, 0.2]}, seeds=1)
    run, _ = train_here(spec, "run")
    assert list(run.table()["sparsity"]) == ["0.1", "0.2"]
    assert sorted(json.loads(plan)["config"]["model"]["settings"]["sparsity"] for plan in run.trials.plan) == [0.1, 0.2]


@pytest.mark.parametrize(("folders", "files"), [(["a", "b"], 8), ([None, "a"], 8), ([None, "a", "b"], 12)])
def test_a_job_takes_every_folder_of_the_grid(tmp_path, folders, files):
    for name in ("a", "b", "data"):
        save_idx(tmp_path / name)
    source = open_spec({"data": "colored_mnist", "grid": {"folder": folders}}, ())
    assert len(gather(source, tmp_path / "data", ()).files) == files
