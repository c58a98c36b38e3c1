"""Listing a sweep's trials and estimating their cost, without running them.
It may import worker, schedule and plan.
"""
