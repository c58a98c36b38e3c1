"""The driver, and running its pending trials and tasks: in the caller's own process, or on Ray.
It may import worker, schedule and plan. Of its modules, only those in on_ray import Ray.
"""
