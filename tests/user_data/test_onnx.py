import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from harness import command, compare_here

import shiftsweep
from shiftsweep import InputError

TEXT = ["ward", "prediction"]


def table(rows=240, seed=0):
    random = np.random.default_rng(seed)
    days, minutes = random.integers(19_000, 19_700, rows), random.integers(0, 1440, rows)
    ward, dose = random.choice(["Ünit A", "b", "ICU", ""], rows), random.normal(1e6, 1, rows)
    signal = dose - 1e6 + (ward == "ICU") + (days % 7 < 2) + minutes / 1440 + random.normal(0, 0.2, rows)
    frame = {"site": random.choice(["n", "s", "w"], rows), "ward": ward, "/dose": np.where(days % 9, dose, np.nan)}
    frame |= {"day": pd.to_datetime(days, unit="D"), "at": [f"{m // 60:02d}:{m % 60:02d}" for m in minutes]}
    frame |= {"prediction": random.choice(["x", "y"], rows), "amount": 100 + 30 * signal}
    frame["grade"] = pd.cut(signal, [-99, 0.5, 1.5, 99], labels=["Low", "mid", "Hög"]).astype(str)
    return pd.DataFrame(frame), {"day": days.astype(float), "at": minutes / 1440}


def run_file(path, frame, numbers):
    session = onnxruntime.InferenceSession(path)
    columns = {name: frame[name].to_numpy(object) for name in TEXT} | {"/dose": frame["/dose"].to_numpy()} | numbers
    feed = {item.name: columns[item.name.removesuffix(" (input)")] for item in session.get_inputs()}
    return dict(zip([item.name for item in session.get_outputs()], session.run(None, feed), strict=True)), session


@pytest.mark.parametrize(
    ("target", "other", "method"), [("grade", "amount", "tabm"), ("amount", "grade", "boosted_trees")]
)
def test_onnxruntime_predicts_from_raw_columns_what_predict_does(target, other, method):
    rows = table()[0].fillna({"/dose": -999})
    run = compare_here(rows, target, env="site", test_env="w", drop=[other], methods=[method])
    options = {"refit": False, "force": True} | ({"cost": {"Low": 5, "mid": 2}} if target == "grade" else {})
    shiftsweep.export(run, "model.safetensors", **options)
    summary = shiftsweep.export(run, "model.onnx", onnx=True, **options)["summary"]
    new, numbers = table(37, seed=1)
    new.loc[0, "ward"], new.loc[1, "ward"], new.loc[2, "/dose"] = "never seen", "icu", np.inf
    new.loc[3, "/dose"] = -999
    expected, (found, session) = shiftsweep.predict("model.safetensors", new), run_file("model.onnx", new, numbers)
    assert expected["prediction"].nunique() > 1
    if target == "grade":
        classes = json.loads(session.get_modelmeta().custom_metadata_map["shiftsweep.classes"])
        assert list(found["prediction"]) == list(expected["prediction"])
        assert found["probabilities"] == pytest.approx(expected[[f"p_{name}" for name in classes]].to_numpy(), abs=1e-5)
    else:
        assert found["prediction"] == pytest.approx(expected["prediction"].to_numpy(), rel=1e-5)
    assert list(found["unknown_categories"]) == [1] + [0] * 36
    assert "days since 1970" in summary
    one = run_file("model.onnx", new[:1], {name: values[:1] for name, values in numbers.items()})[0]
    assert list(one["prediction"]) == list(found["prediction"][:1])
    assert str(Path(shiftsweep.__file__).parents[2]).encode() not in Path("model.onnx").read_bytes()


def test_pixels_go_in_as_bytes_and_only_an_onnx_file_of_ours_is_overwritten():
    random = np.random.default_rng(0)
    pixels = random.integers(0, 256, (60, 3, 8, 8), np.uint8)
    np.savez("images.npz", x=pixels, y=pixels[:, 0].mean(axis=(1, 2)) > 127, site=np.arange(60) % 3)
    run = compare_here("images.npz", "y", env="site", test_env=0, methods=["erm"], steps=5)
    shiftsweep.export(run, "model.safetensors", force=True)
    Path("model.onnx").write_bytes(b"\x08\x0a\x12\x0ashiftsweep")
    assert (
        "uint8 of shape (rows, 3, 8, 8)" in command("export", "run", "--onnx", "--out", "model.onnx", "--force").stdout
    )
    assert Path("model.onnx").read_bytes()[4:14] == b"shiftsweep"
    found = onnxruntime.InferenceSession("model.onnx").run(["probabilities"], {"x": pixels})[0]
    assert found == pytest.approx(
        shiftsweep.predict("model.safetensors", pixels).filter(like="p_").to_numpy(), abs=1e-5
    )
    with pytest.raises(InputError, match="holds no ONNX model"):
        shiftsweep.export(run, "model.safetensors", onnx=True)
    with pytest.raises(InputError, match="an ONNX file"):
        shiftsweep.predict("model.onnx", pixels)
    assert "give --onnx" in shiftsweep.export(run, "other.onnx", force=True)["warnings"][0]


def test_every_spelling_of_training_is_known_and_a_percentage_is_stated():
    shops, random = ["1.0", "2.0", "McAllen", "Mcallen", "Mcallen", "new  york"], np.random.default_rng(0)
    kind, share = random.integers(0, 6, 90), random.integers(0, 100, 90)
    frame = pd.DataFrame({"shop": np.array(shops)[kind], "share": [f"{item}%" for item in share]})
    frame.assign(site=np.arange(90) % 3, y=kind + share / 50).to_csv("shops.csv", index=False)
    run = compare_here("shops.csv", "y", env="site", test_env=0, categorical=["shop"], methods=["linear"])
    shiftsweep.export(run, "model.safetensors", force=True)
    assert "'share': float64, a fraction" in shiftsweep.export(run, "model.onnx", onnx=True, force=True)["summary"]
    feed = {"shop": frame.shop.to_numpy(object), "share": share / 100}
    found, unknown = onnxruntime.InferenceSession("model.onnx").run(["prediction", "unknown_categories"], feed)
    assert not unknown.any()
    assert found == pytest.approx(shiftsweep.predict("model.safetensors", "shops.csv").prediction.to_numpy(), abs=1e-4)
