"""Who hears of a sweep as it runs: the heartbeat in its folder, and the trackers.
It may import plan and progress.
"""
