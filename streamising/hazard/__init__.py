"""One hazard model for each transition of each site.

The rate at which a site makes a transition, while it is in the opposite state, is

    stratum factor × dwell-time hazard × Π modifiers + Σ lag kernels

A modifier is a source's state, or a window after a source's transition that scales the rate. A
lag kernel is a step function of the time since each of a source's latest transitions. Everything
here is a pure function of the retained events.
"""
