"""From a user's tables, arrays and images to `Splits`.
It may import no other folder of sweeps.
"""
