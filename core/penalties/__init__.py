"""Invariance penalties: each is a frozen dataclass of settings, called on one step's outputs."""

from shiftsweep.core.penalties.base import OwnPenalty, Penalty, StepOutputs
from shiftsweep.core.penalties.bayesian_irm import BayesianIRM
from shiftsweep.core.penalties.fishr import Fishr
from shiftsweep.core.penalties.irm import IRMv1
from shiftsweep.core.penalties.rex import REx

__all__ = ["BayesianIRM", "Fishr", "IRMv1", "OwnPenalty", "Penalty", "REx", "StepOutputs"]
