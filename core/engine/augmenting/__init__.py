"""Random changes to the images of a batch. It may import nothing else of the engine."""

from shiftsweep.core.engine.augmenting.augmentation import Augmentation

__all__ = ["Augmentation"]
