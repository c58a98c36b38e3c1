"""A private Ray's workers as forks of one process that has imported torch and Tune, so that each starts in a moment.
That process never runs a trial or a user's code, so a fork is as fresh as a worker that Ray starts itself.
"""
