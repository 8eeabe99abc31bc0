"""Compiles or loads the estimator's kernels before the first report arrives."""

from functools import cache

from streamising.estimator import Estimator
from streamising.model import simulate, tree


@cache
def warm_up_kernels() -> None:
    times, sites, states = simulate(tree(4, 0.9), 3000)
    estimator = Estimator(window=2000, method="both")
    estimator.observe_many(times, sites, states)
    estimator.new_run()
    estimator.observe_many(times.round(), sites, states)
    estimator.new_run()
    # A stuck site runs the change-point test. Pulses at wall-clock times run the control matching.
    is_reported = (sites > 0) | (times < 1500)
    estimator.observe_many(times[is_reported], sites[is_reported], states[is_reported])
    estimator.flush()
    Estimator(hold=60).observe_many(times * 600 + 1.7e9, sites, states)
    estimator.graph()


def warm_up_estimator(estimator: Estimator) -> None:
    warm_up_kernels()
    if estimator.settings["debounce"] or estimator.settings["hold"]:
        Estimator(debounce=1, hold=1).observe(0.0, 0, True)
