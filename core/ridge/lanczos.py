"""Eigenpairs from matrix-vector products alone."""

from collections.abc import Callable

import torch
from torch import Tensor


class Lanczos:
    """The Lanczos iteration, fully reorthogonalised. It holds `capacity` vectors, so memory is linear.

    With the basis Q and T = QHQᵀ, an eigenpair (λ, y) of T gives the Ritz pair (λ, Qᵀy), whose
    residual ‖Hv − λv‖ is |β·y_last| at no further cost.

    >>> lanczos = Lanczos(lambda v: torch.tensor([-2.0, 1.0, 5.0]) * v, torch.ones(3), capacity=3)
    >>> while lanczos.extend():
    ...     pass
    >>> lanczos.ritz()[0].round(decimals=3).tolist()
    [-2.0, 1.0, 5.0]
    """

    def __init__(self, operator: Callable[[Tensor], Tensor], start: Tensor, capacity: int) -> None:
        self._operator = operator
        capacity = min(capacity, len(start))
        self._basis = start.new_empty(capacity, len(start))
        self._matrix = torch.zeros(capacity + 1, capacity + 1, dtype=torch.float64)
        self._next: Tensor | None = start / start.norm()
        self._scale = 0.0
        self.size = 0

    @property
    def is_full(self) -> bool:
        return self.size == len(self._basis)

    def extend(self) -> bool:
        """Take one product. False if the basis is full or already spans an invariant subspace."""
        if self._next is None or self.is_full:
            return False
        last = self.size
        self._basis[last] = self._next
        self.size += 1
        product = self._operator(self._basis[last])
        if not product.isfinite().all():
            raise FloatingPointError("the Hessian is not finite")
        self._matrix[last, last] = float(product @ self._basis[last])
        self._scale = max(self._scale, float(product.norm()))
        remainder = self._orthogonalise(product)
        beta = float(remainder.norm())
        if beta <= 100 * torch.finfo(product.dtype).eps * self._scale:
            self._next = None
        else:
            self._matrix[last, last + 1] = self._matrix[last + 1, last] = beta
            self._next = remainder / beta
        return True

    def restart(self, vector: Tensor) -> None:
        """Go on past an invariant subspace, which is the only way to more copies of a repeated eigenvalue."""
        remainder = self._orthogonalise(vector)
        self._next = remainder / remainder.norm()

    def ritz(self) -> tuple[Tensor, Tensor, Tensor]:
        """Values in ascending order, their coordinates in the basis as columns, and their residuals."""
        values, coordinates = torch.linalg.eigh(self._matrix[: self.size, : self.size])
        return values, coordinates, (self._matrix[self.size - 1, self.size] * coordinates[-1]).abs()

    def vector(self, coordinates: Tensor) -> Tensor:
        vector = coordinates.to(self._basis) @ self._basis[: self.size]
        unit: Tensor = vector / vector.norm()
        return unit

    def _orthogonalise(self, vector: Tensor) -> Tensor:
        basis = self._basis[: self.size]
        for _ in range(2):  # Once is not enough in floating point.
            vector = vector - (basis @ vector) @ basis
        return vector
