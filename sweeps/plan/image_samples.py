"""The folders of images that a sweep reads."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from shiftsweep.results.store.config import TrialConfig, content_id
from shiftsweep.sweeps.data import SPLIT_SETTINGS
from shiftsweep.sweeps.plan.planning import Sweep

if TYPE_CHECKING:
    from shiftsweep.sweeps.data.images import ImageDataSet, Images


@dataclass(frozen=True)
class ImageSource:
    data: "Images"
    data_set: "ImageDataSet"


def open_images(sweep: Sweep, config: TrialConfig) -> ImageSource | None:
    if config.source.name != "images":
        return None
    data = sweep.resolver.create("data", config.source)
    return ImageSource(data, data.load(sweep.workplace.data_dir))


def with_frozen_backbones(sweep: Sweep) -> list[ImageSource]:
    """One for each folder, backbone and size, whichever environment is held out."""
    configs = (
        config for planned in sweep.cells for config in planned.corners if config.source.settings.get("backbone")
    )
    unsplit = dict.fromkeys(SPLIT_SETTINGS)
    distinct = {content_id(config.source.settings | unsplit): config for config in configs}
    return [source for config in distinct.values() if (source := open_images(sweep, config))]
