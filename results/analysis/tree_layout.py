from collections import defaultdict
from typing import Any


def tree_layout(rides: list[dict[str, Any]]) -> dict[str, tuple[float, int]]:
    """Leaves side by side, and each parent above the middle of its children."""
    children: dict[str, list[str]] = defaultdict(list)
    for ride in rides:
        children[ride["parent"]].append(ride["fingerprint"])
    spots: dict[str, tuple[float, int]] = {}

    def place(name: str, depth: int, left: int) -> int:
        right = left + (not children[name])
        for child in children[name]:
            right = place(child, depth + 1, right)
        spots[name] = ((left + right) / 2, depth)
        return right

    place("", 0, 0)
    return spots
