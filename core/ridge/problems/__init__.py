"""The built-in problems: each is a frozen dataclass of settings that builds a problem from a seed.
It may import the rest of ridge.
"""

from typing import Any

from shiftsweep.core.ridge.problems.binary_tree import BinaryTree
from shiftsweep.core.ridge.problems.lever_game import LeverGame
from shiftsweep.core.ridge.problems.mnist import MNISTClassifier
from shiftsweep.core.ridge.problems.supervised import Supervised
from shiftsweep.core.ridge.problems.surface import Surface

PROBLEMS: dict[str, type[Any]] = {
    "binary_tree": BinaryTree,
    "lever_game": LeverGame,
    "mnist": MNISTClassifier,
    "supervised": Supervised,
    "surface": Surface,
}
