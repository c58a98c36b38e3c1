"""What the driver learns from the data once the trials have run, since the report cannot read the data.
It may import worker, schedule and plan.
"""
