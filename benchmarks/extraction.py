"""A frozen backbone's features on a CPU: how fast they are extracted, and what `backbone_precision: bf16` costs.

python benchmarks/extraction.py timing PACS [--against c22bc44] [--repeats 2]
python benchmarks/extraction.py accuracy PACS [--images 3000] [--out benchmarks/results/extraction.csv]

PACS is a folder of style/class/image, or a zip file of one. Both parts use one thread, as a worker does.

`timing` extracts one task's images from their files, here and at an earlier commit of this repository. Each side is a
new process, the sides take turns, and the fastest repeat counts. It takes about a minute.

`accuracy` holds out each style of a random sample. It fits a logistic regression on each kind of features, with the L2
term that suits a fifth of the training rows best. The standard error of a difference is over the paired test images.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

ROOT = Path(__file__).resolve().parents[1]
TIMED = """
import json, sys, time
import numpy as np
import torch
from shiftsweep.core.models.backbone_weights import find_backbone
from shiftsweep.sweeps.data.image_files.features import ImageExtractor

torch.set_num_threads(1)
backbone, precision, paths, out = json.loads(sys.argv[1])
extractor = ImageExtractor(backbone, find_backbone(backbone), 224, *precision)
extractor.extract(paths[:2], [None] * 2, "cpu")
wall, cpu = time.perf_counter(), time.process_time()
features = extractor.extract(paths, [None] * len(paths), "cpu")
print(time.perf_counter() - wall, time.process_time() - cpu)
np.save(out, features)
"""
TASK = 64


def draw(folder: Path, count: int, seed: int) -> list[str]:
    paths = sorted(str(path) for path in folder.glob("*/*/*"))
    return [paths[place] for place in np.random.default_rng(seed).permutation(len(paths))[:count]]


def timing(folder: Path, scratch: Path, options: argparse.Namespace) -> pd.DataFrame:
    (earlier := scratch / "earlier").mkdir()
    archive = subprocess.run(["git", "archive", options.against], cwd=ROOT, capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x", "-C", earlier], input=archive, check=True)
    sides = {options.against: (earlier, []), "float32": (ROOT, []), "bf16": (ROOT, ["bf16"])}
    paths, seconds = draw(folder, TASK, options.seed), {side: [] for side in sides}
    for side, (root, precision) in [*sides.items()] * options.repeats:
        given = json.dumps([options.backbone, precision, paths, str(scratch / f"{side}.npy")])
        environment = os.environ | {"PYTHONPATH": str(root / ".src")}
        printed = subprocess.check_output([sys.executable, "-c", TIMED, given], cwd=scratch, env=environment)
        seconds[side].append([float(number) for number in printed.split()])
    best = {side: 1000 * np.min(found, axis=0) / len(paths) for side, found in seconds.items()}
    table = pd.DataFrame.from_dict(best, orient="index", columns=["ms_per_image", "cpu_ms_per_image"])
    table[["times_as_fast", "by_cpu_time"]] = best[options.against] / table.to_numpy()
    features = [np.load(scratch / f"{side}.npy") for side in sides]
    changes = [f"{np.linalg.norm(found - features[0]) / np.linalg.norm(features[0]):.1g}" for found in features]
    return table.assign(relative_change=changes).rename_axis("side").reset_index()


def accuracy(folder: Path, scratch: Path, options: argparse.Namespace) -> pd.DataFrame:
    import torch
    from threadpoolctl import threadpool_limits

    from shiftsweep.core.models.backbone_weights import find_backbone
    from shiftsweep.sweeps.data.feature_cache import FeatureCache
    from shiftsweep.sweeps.data.image_files.features import ImageExtractor
    from shiftsweep.sweeps.data.image_files.fingerprints import fingerprint_all

    torch.set_num_threads(1)
    paths = draw(folder, options.images, options.seed)
    styles, labels = np.array([Path(path).parts[-3:-1] for path in paths]).T
    is_right = {}
    for precision in (None, "bf16"):
        extractor = ImageExtractor(options.backbone, find_backbone(options.backbone), 224, precision)
        cache = FeatureCache(extractor, fingerprint_all(paths))
        features = cache.complete("cpu", lambda rows: [paths[row] for row in rows]).double().numpy()
        with threadpool_limits(1):
            is_right[precision or "float32"] = 100.0 * (held_out_predictions(features, labels, styles) == labels)
    rows = pd.DataFrame(is_right).assign(difference=is_right["bf16"] - is_right["float32"]).groupby(styles)
    table = rows.mean().assign(stderr=rows.difference.sem(), images=rows.size())
    table.loc["(mean)"] = [*table.iloc[:, :3].mean(), np.linalg.norm(table.stderr) / len(table), len(paths)]
    return table.astype({"images": int}).rename_axis("held_out").reset_index()


def held_out_predictions(features: np.ndarray, labels: np.ndarray, styles: np.ndarray) -> np.ndarray:
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import log_loss

    predictions, validates = np.empty_like(labels), np.arange(len(labels)) % 5 == 0  # The rows are in random order.
    for style in np.unique(styles):
        test = styles == style
        train, val = ~test & ~validates, ~test & validates
        probes = [LogisticRegression(C=c, max_iter=1000).fit(features[train], labels[train]) for c in (0.01, 0.1, 1)]
        losses = [log_loss(labels[val], probe.predict_proba(features[val]), labels=probe.classes_) for probe in probes]
        predictions[test] = probes[np.argmin(losses)].predict(features[test])
    return predictions


def main() -> None:
    parts = {"timing": timing, "accuracy": accuracy}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=list(parts))
    parser.add_argument("pacs", type=Path)
    parser.add_argument("--backbone", default="facebook/dinov2-small")
    parser.add_argument("--against", default="c22bc44", metavar="COMMIT")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--images", type=int, help="The size of the sample. By default it is all.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.pacs.resolve()
        if folder.is_file():
            zipfile.ZipFile(folder).extractall(Path(scratch, "images"))
            [folder] = Path(scratch, "images").iterdir()
        table = parts[options.part](folder, Path(scratch), options).round(2)
    if options.out:
        table.to_csv(options.out, index=False)
    print(table.to_string(index=False))


if __name__ == "__main__":
    main()
