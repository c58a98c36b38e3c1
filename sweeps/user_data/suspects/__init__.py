"""What should probably not be in a table: identifiers, totals, codes for no value, and columns that leak the target."""

from shiftsweep.sweeps.user_data.suspects.bookkeeping import find_total, is_identifier
from shiftsweep.sweeps.user_data.suspects.leaks import find_leaks
from shiftsweep.sweeps.user_data.suspects.placeholders import find_placeholders

__all__ = ["find_leaks", "find_placeholders", "find_total", "is_identifier"]
