"""Ridge Rider (Parker-Holder et al. 2020): diverse solutions by following the Hessian's eigenvectors.
It may import engine, models and what they may import.
"""

from shiftsweep.core.ridge.model_problem import ModelProblem
from shiftsweep.core.ridge.problem import Problem
from shiftsweep.core.ridge.search import ridge_search

__all__ = ["ModelProblem", "Problem", "ridge_search"]
