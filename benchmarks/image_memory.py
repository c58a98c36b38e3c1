"""A trial's peak memory as a folder of images grows.

python benchmarks/image_memory.py [--images 10000 100000]

Each figure is a new process that lists, hashes and checks a folder of generated JPEGs, trains on it with augmentation,
and evaluates every validation and test image and 5,000 of each environment's training images.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

TRIAL = """
import resource, sys, torch
from shiftsweep.core import Trial, make_recipe
from shiftsweep.core.models.conv_net import ConvNet
from shiftsweep.sweeps.data.images import Images

torch.set_num_threads(1)
data = Images(folder=sys.argv[1], size=128, test_env="0").build(0)
recipe = make_recipe("erm", steps=20, eval_every=20, batch_size=16, augment="domainbed", eval_train_rows=5000)
Trial(ConvNet(width=2), data, recipe, seed=0).advance()
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
"""

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[10_000, 100_000])
    random, written = np.random.default_rng(0), 0
    with tempfile.TemporaryDirectory() as folder:
        for count in sorted(parser.parse_args().images):
            for number in range(written, count):
                path = Path(folder, str(number % 5), f"class {number % 7}", f"{number}.jpg")
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(random.integers(0, 256, (16, 16, 3), np.uint8)).save(path)
            written, peak = count, subprocess.check_output([sys.executable, "-c", TRIAL, folder], text=True)
            print(f"{count:,} images, {count * 3 * 128**2 / 2**20:,.0f} MB as pixels: {int(peak):,} MB", flush=True)
