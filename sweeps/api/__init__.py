"""What a Python program calls: run, compare, shift, export, predict and init.
It may import every folder of sweeps but cli.
"""
