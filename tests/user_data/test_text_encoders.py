"""Columns of text behind an encoder of Hugging Face, frozen and fine-tuned."""

import json
import shutil
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from encoders import SPECIAL, WORDS, reviews, save_encoder
from harness import command, compare_here, remove_calibration
from pretend_gpu import pretend_gpu

import shiftsweep
from shiftsweep.core import Trial, make_recipe
from shiftsweep.core.groups.inference import infer_groups
from shiftsweep.core.models import Pretrained, text_backbone
from shiftsweep.core.models.backbone_weights import find_backbone
from shiftsweep.core.models.text_backbone import load_text_backbone
from shiftsweep.core.portable import as_layer, from_layers
from shiftsweep.errors import InputError
from shiftsweep.sweeps.api.compare.comparing import plan_comparison
from shiftsweep.sweeps.data.feature_cache import Extractor
from shiftsweep.sweeps.data.table import Table
from shiftsweep.sweeps.deploy.model_file import model_as_bytes, read_model
from shiftsweep.sweeps.plan.planning import plan_sweep

OPTIONS = {"env": "site", "test_env": "c", "text": ["review"], "backbone": "encoder"}
STEPS = [{"type": f"sentence_transformers.models.{name}"} for name in ("Transformer", "Pooling", "Normalize")]


@pytest.fixture(autouse=True)
def _files(monkeypatch):
    monkeypatch.setenv("SHIFTSWEEP_CACHE", "cache")
    save_encoder()
    reviews().to_csv("reviews.csv", index=False)


def table(**settings):
    return Table(**OPTIONS | {"files": ("reviews.csv",), "target": "liked", "text": ("review",)} | settings)


def plan(**options):
    return plan_sweep(plan_comparison("reviews.csv", "liked", **OPTIONS | options)[0], Path())


@pytest.mark.parametrize(
    ("kind", "folder", "mode", "most"),
    [
        ("BertModel", "e5-small", "mean_tokens", 24),
        ("BertForMaskedLM", "with-head", "cls_token", 24),
        ("RobertaModel", "roberta", "max_tokens", 22),
    ],
)
def test_features_are_those_of_each_text_alone(kind, folder, mode, most):
    files = {"modules.json": STEPS, "1_Pooling/config.json": {f"pooling_mode_{mode}": True}}
    network = save_encoder(folder, kind, files).base_model
    random = np.random.default_rng(1)
    texts = [" ".join(random.choice(WORDS, size)) for size in random.integers(1, 30, 40)]
    expected = []
    for text in texts:
        words = f"{'query : ' if 'e5' in folder else ''}{text}".split()[: most - 2]
        states = network(torch.tensor([[2, *map((SPECIAL + WORDS).index, words), 3]]))[0][0]
        pooled = {"mean_tokens": states.mean(dim=0), "cls_token": states[0], "max_tokens": states.amax(dim=0)}[mode]
        expected.append(pooled / pooled.norm())
    backbone = load_text_backbone(folder, find_backbone(folder))
    found = backbone(backbone.architecture.tokenize([*texts, None], backbone.architecture.max_tokens).float())
    torch.testing.assert_close(found, torch.stack([*expected, torch.zeros(16)]), atol=1e-5, rtol=0)


def test_the_digest_covers_weights_tokenizer_pooling_prefix_and_length():
    changes = {
        "tokenizer.json": Path("encoder/tokenizer.json").read_text().replace("good", "fine"),
        "1_Pooling/config.json": '{"pooling_mode": "cls"}',
        "config_sentence_transformers.json": '{"prompts": {"query": "the "}, "default_prompt_name": "query"}',
        "sentence_bert_config.json": '{"max_seq_length": 10}',
    }
    digests = [find_backbone("encoder")]
    assert find_backbone(shutil.copytree("encoder", "moved")) == digests[0]
    Path("encoder/1_Pooling").mkdir()
    for name, content in changes.items():
        Path("encoder", name).write_text(content)
        digests.append(find_backbone("encoder"))
    save_encoder(initializer_range=0.3)
    assert len({*digests, find_backbone("encoder")}) == 6


def test_planning_extracts_nothing_and_cached_features_need_no_encoder(monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(Extractor, "extract")
        plan()
    first = table().build(0, Path())
    rows = torch.cat([env.inputs for env in first.train.values()])
    torch.testing.assert_close((rows.mean(dim=0), rows.std(dim=0, correction=0)), (torch.zeros(16), torch.ones(16)))
    monkeypatch.delattr(text_backbone, "_create")  # The only place that imports transformers.
    monkeypatch.delattr(Extractor, "extract")
    again = table(files=(shutil.copy("reviews.csv", "copy.csv"),)).build(0, Path())
    assert torch.equal(again.test["c"].inputs, first.test["c"].inputs)


@pytest.mark.parametrize("kind", ["BertModel", "ElectraModel"])
def test_bf16_features_are_those_that_an_exported_encoder_computes(kind):
    save_encoder(kind=kind)
    full, halved = (table(backbone_precision=precision).load(Path()).encoded for precision in (None, "bf16"))
    plain, trained_on = (
        item.feature_cache.complete("cpu", lambda rows: [full.texts[row] for row in rows]) for item in (full, halved)
    )
    assert 1e-4 < (trained_on - plain).norm() / plain.norm() < 0.05
    features = halved.from_token_ids([halved.fit(halved.columns[0])])[1]
    with torch.no_grad():
        found = from_layers([as_layer(features)], None)[0].backbone(halved.extractor.inputs(halved.texts, None))
    assert (found - trained_on).norm() < 0.1 * (plain - trained_on).norm()
    with pytest.raises(InputError, match="needs a frozen backbone"):
        plan(backbone_precision="bf16", finetune=True)


def test_the_card_counts_the_texts_that_are_cut():
    frame = reviews()
    frame.loc[:3, "review"] = ["good " * 22, "good " * 23, "good " * 23, None]
    frame.to_csv("reviews.csv", index=False)
    assert "2 of its 119 texts are cut to 24 tokens" in table().load(Path()).describe_inputs()[0]


@pytest.mark.parametrize(
    ("finetune", "method", "mask"), [(False, "linear", None), (True, "sparse_irm", None), (True, "sparse_erm", "units")]
)
def test_an_exported_model_carries_its_encoder_beside_other_columns(finetune, method, mask, monkeypatch):
    frame = reviews().assign(price=np.arange(120) % 7, title=reviews(seed=1).review, shop=["x", "y"] * 60)
    frame.loc[2, "title"] = None
    frame.to_csv("reviews.csv", index=False)
    options = OPTIONS | {"text": ["review", "title"], "finetune": finetune}
    methods = {method: {"mask": mask, "keep": 0.7} if mask else {}}
    run = compare_here("reviews.csv", "liked", steps=5, overrides={"methods": methods}, **options)
    saved = shiftsweep.export(run, "model", refit=False, force=True)
    assert ("is_cut" in read_model("model").layers[0].arguments) == bool(mask)
    remove_calibration("model")
    shutil.rmtree("encoder")
    monkeypatch.setenv("SHIFTSWEEP_CACHE", "elsewhere")
    held_out = frame[frame.site == "c"]
    predictions = shiftsweep.predict("model", held_out)
    chances = np.where(held_out.liked, predictions.p_1, predictions.p_0)
    stored = run.metrics.query(f"step == {saved['step']} and split == 'test' and metric == 'loss'").value.item()
    assert -np.log(chances).mean() == pytest.approx(stored, abs=1e-4)
    assert not Path("elsewhere").exists()
    long = shiftsweep.predict("model", held_out.head(2).assign(review=["good", "good " * 30]))
    assert ["cut to 24 tokens" in str(reason) for reason in long.flag_reason] == [False, True]


def start(method, device="cpu", replay=None, **settings):
    recipe = make_recipe(method, **{"steps": 6, "batch_size": 8, "lr": 0.01, "backbone_lr": 0.01, "l2": 0} | settings)
    data = table(token_ids=24).build(0, Path())
    return Trial(Pretrained("encoder"), data, recipe, seed=0, device=device, replay=replay)


def test_fine_tuning_learns_and_leaves_the_embeddings():
    trial = start("erm", steps=40, eval_every=40)
    before = {name: weight.clone() for name, weight in trial.model.named_parameters()}
    assert trial.advance()["test", "c", "accuracy"] > 0.95
    same = [name for name, weight in trial.model.named_parameters() if torch.equal(weight, before[name])]
    assert [name.split(".")[-2] for name in same] == ["word_embeddings", "position_embeddings", "token_type_embeddings"]


def test_fine_tuning_under_a_mask_resumes_exactly():
    whole, resumed = (start("sparse_irm", keep=0.5, eval_every=3, warmup_steps=4, head_steps=1) for _ in range(2))
    whole.advance()
    resumed.restore(whole.save())
    assert whole.advance()["model", "all", "kept_weights"] == (6 * 16 * 16 + 16) / 2
    resumed.advance()
    assert resumed.save() == whole.save()


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_fine_tuning_is_never_replayed_and_fetches_no_kernels(device):
    with pretend_gpu() if device == "cuda" else nullcontext():
        asked, plain = (start("erm", device, replay, steps=4, eval_every=4) for replay in (True, False))
        assert not getattr(asked.model.backbone.backbone.network, "use_kernels", False)
        assert asked.advance() == plain.advance()
        assert asked.save() == plain.save()
    assert asked.replay is None


def test_groups_are_inferred_from_features_and_not_from_token_ids():
    reviews(1500, agreement=[0.95, 0.7, 0.1]).to_csv("reviews.csv", index=False)
    splits = table(token_ids=24).build(0, Path())
    is_blue = splits.train["a"].inputs[:, 2] - 1 == (SPECIAL + WORDS).index("blue")
    assert (infer_groups(splits, 0).train["a"][:, 0] == is_blue).float().mean() > 0.9


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"methods": ["mixup"]}, "mixup needs numbers"),
        ({"methods": ["linear"]}, "linear needs numbers"),
        ({"train.input_dropout": 0.1}, "input_dropout.* needs numbers"),
        ({"methods": {"sparse_erm": {"keep_columns": 1}}}, "keep_columns.* needs numbers"),
        ({"model.backbone": "other"}, "differs from data.backbone"),
        ({"data.token_ids": 25}, "token_ids"),
    ],
)
def test_what_cannot_apply_to_token_ids_is_refused(overrides, cause):
    save_encoder("other", initializer_range=0.3)
    with pytest.raises(InputError, match=cause):
        plan(finetune=True, overrides=overrides)


def edit_config(**changes):
    Path("encoder/config.json").write_text(json.dumps(json.loads(Path("encoder/config.json").read_text()) | changes))


def as_image_backbone():
    trained = {"mean": [0, 0, 0], "std": [1, 1, 1], "input_size": [16]}
    Path("encoder/config.json").write_text(json.dumps({"architecture": "resnet18", "pretrained_cfg": trained}))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda: Path("encoder/model.safetensors").rename("encoder/pytorch_model.bin"), "could run code"),
        (lambda: torch.save({}, "encoder/model.safetensors"), "is no safetensors file"),
        (lambda: edit_config(auto_map={"AutoModel": "own.Model"}), "code or kernels of its own"),
        (lambda: edit_config(model_type="gpt2"), "of the type 'gpt2'"),
        (lambda: Path("encoder/tokenizer.json").unlink(), "has no tokenizer.json"),
        (lambda: Path("encoder/modules.json").write_text('[{"type": "own.Dense"}]'), "modules.json has Dense"),
        (lambda: Path("encoder/modules.json").write_text("{"), "its modules.json is not valid JSON"),
        (as_image_backbone, "is for images"),
        (lambda: reviews().assign(review=1.5).to_csv("reviews.csv", index=False), "needs a column of free text"),
    ],
)
def test_an_encoder_that_cannot_be_used_gets_one_line(spoil, cause):
    spoil()
    result = command("compare", "reviews.csv", "--target", "liked", "--backbone", "encoder", "--dry-run")
    assert (result.exit_code, len(result.stderr.splitlines()), cause in result.stderr) == (2, 1, True), result.stderr


def test_an_encoder_is_refused_for_images():
    Path("photos").mkdir()
    with pytest.raises(InputError, match="is for text, and the rows are images"):
        plan_comparison("photos", backbone="encoder")


def test_missing_weights_are_not_made_up():
    tensors = safetensors.torch.load_file("encoder/model.safetensors")
    del tensors["encoder.layer.0.output.dense.bias"]
    safetensors.torch.save_file(tensors, "encoder/model.safetensors")
    with pytest.raises(InputError, match=r"the file lacks encoder.layer.0.output.dense.bias"):
        load_text_backbone("encoder", find_backbone("encoder"))


def test_an_exported_model_cannot_name_code(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    Path("own.py").write_text("open('ran', 'w')")
    shiftsweep.export(compare_here("reviews.csv", "liked", methods=["linear"], **OPTIONS), "model", force=True)
    saved, rows = read_model("model"), pd.read_csv("reviews.csv").head(3)
    expected, described = shiftsweep.predict("model", rows), saved.layers[0].arguments["architecture"]
    config = json.loads(described["config"])

    def predict(**changes):
        described["config"] = json.dumps(config | changes)
        Path("edited").write_bytes(model_as_bytes(replace(saved)))
        return shiftsweep.predict("edited", rows)

    found = predict(auto_map={"AutoModel": "own.Model"}, _attn_implementation="own/kernel", _name_or_path=".")
    pd.testing.assert_frame_equal(found, expected)
    for change in ({"model_type": "own"}, {"num_hidden_layers": 10**9}, {"intermediate_size": 10**9}):
        with pytest.raises(InputError, match="config does not fit its weights"):
            predict(**change)
    assert not Path("ran").exists()


def test_a_mask_can_start_from_the_largest_weights_of_each_layer():
    trial = start("sparse_erm", keep=0.7, initial_score="magnitude", ramp_end=0, freeze_step=3)
    for name, mask in trial.masks().items():
        sizes = trial.model.get_parameter(name).abs()
        assert mask.float().mean() == pytest.approx(0.7, abs=0.15)
        assert sizes[mask].min() >= sizes[~mask].max()
