"""Online change detection: a detector proposes candidates, an exact test locates each change, and
trackers turn the results into commands for the engine.
"""
