"""Driving a study: drawing its proposals, pruning them, and rerunning the best.
It may import `user_rule`.
"""
