"""From a user's tables, arrays and images to `Splits`.
It may import no other folder of sweeps.
"""

# The settings of a user's data that say how its rows are split, and not which rows are read.
SPLIT_SETTINGS = ("test_env", "also_held_out", "val_share")
