"""The built-in selection rules by name. A new one is a file of its own and an entry here.
It may import store.
"""

from shiftsweep.results.analysis.rules.last import LAST
from shiftsweep.results.analysis.rules.leave_one_out import LEAVE_ONE_OUT
from shiftsweep.results.analysis.rules.peek_at_test import TEST_PEEK
from shiftsweep.results.analysis.rules.ridges import BEST_VALIDATION, MOST_SOLUTIONS
from shiftsweep.results.analysis.rules.train_domain import TRAIN_DOMAIN
from shiftsweep.results.analysis.rules.worst_env import WORST_ENV
from shiftsweep.results.analysis.rules.worst_group import WORST_GROUP

RULES = {
    "worst_env": WORST_ENV,
    "worst_group": WORST_GROUP,
    "train_domain": TRAIN_DOMAIN,
    "leave_one_out": LEAVE_ONE_OUT,
    "last": LAST,
    "test_peek": TEST_PEEK,
    "best_validation": BEST_VALIDATION,
    "most_solutions": MOST_SOLUTIONS,
}
