"""Unreported causes: a hidden two-state site, the driver, that is a covariate of several sites.

Under a direct link a pair's rates depend only on the present states. Under a common cause the past
matters too, because it tells the driver's state. A cheap test finds edges with such memory, and the
exact likelihood then chooses between the links and a driver.
"""
