"""A few images of each environment, for the report."""

import base64
import io
from itertools import islice

import torch
from PIL import Image

from shiftsweep.core.datasets import Splits
from shiftsweep.errors import InputError
from shiftsweep.results.store.attachments import Samples

_IMAGES = 12
_ENVIRONMENTS = 4


def take_samples(splits: Splits) -> Samples | None:
    if splits.show is None:
        return None
    rows = {
        f"{split} {name}": (environment.inputs[:_IMAGES], environment.targets[:_IMAGES])
        for split, environments in (("train", splits.train), ("test", splits.test))
        for name, environment in islice(environments.items(), _ENVIRONMENTS)
    }
    if splits.remove_spurious:
        inputs, targets = rows[f"test {next(iter(splits.test))}"]
        rows["the Oracle's view"] = splits.remove_spurious(inputs), targets
    strips = [[name, as_png(splits.show(inputs))] for name, (inputs, _) in rows.items()]
    return Samples(strips, [targets.reshape(len(targets), -1)[:, 0].tolist() for _, targets in rows.values()])


def as_png(images: torch.Tensor) -> str:
    """Side by side."""
    if images.ndim != 4 or images.shape[1] != 3:
        raise InputError(f"the data's `show` returned shape {tuple(images.shape)}, and not (rows, 3, height, width)")
    strip = torch.cat(list(images.permute(0, 2, 3, 1)), dim=1).clamp(0, 1).mul(255).round().byte().cpu()
    buffer = io.BytesIO()
    Image.fromarray(strip.numpy()).save(buffer, format="png")
    return base64.b64encode(buffer.getvalue()).decode()
