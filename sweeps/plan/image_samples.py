"""The folders of images that a sweep reads."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from shiftsweep.results.store.records import Config, content_id
from shiftsweep.sweeps.plan.planning import Sweep

if TYPE_CHECKING:
    from shiftsweep.sweeps.user_data.images import Images, ImageSample


@dataclass(frozen=True)
class ImageSource:
    data: "Images"
    sample: "ImageSample"


def open_images(sweep: Sweep, config: Config) -> ImageSource | None:
    if config.get("data", {}).get("name") != "images":
        return None
    data = sweep.resolver.components["data"].create(config["data"])
    return ImageSource(data, data.load(sweep.workplace.data_dir))


def with_frozen_backbones(sweep: Sweep) -> list[ImageSource]:
    """One for each folder, backbone and size, whichever environment is held out."""
    configs = (
        config for planned in sweep.cells for config in planned.corners if config.get("data", {}).get("backbone")
    )
    distinct = {content_id(config["data"] | {"test_env": None, "val_share": None}): config for config in configs}
    return [source for config in distinct.values() if (source := open_images(sweep, config))]
