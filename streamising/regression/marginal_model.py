"""The fit of a site without the covariates that were unknown during many of its flips."""

import numpy as np

from streamising.eventlog.log import EventHistory
from streamising.eventlog.segments import ModelSites, iter_segments, read_segments
from streamising.regression.fit import FIELD
from streamising.regression.site_model import SiteModel, refit_models
from streamising.regression.tables import tabulate_segments
from streamising.regression.tuning import MIN_USABLE_FRACTION


def _select_known_sites(sites: ModelSites, history: EventHistory) -> list[int]:
    """Return the ``sites`` that are unknown least often, and together leave enough flips usable."""
    subsets = [sites[:1], *([sites[0], source] for source in sites[1:])]
    usable_counts = np.array([item.flipped.sum() for item in iter_segments(history, subsets)])
    lost_counts = usable_counts[0] - usable_counts
    order = np.argsort(lost_counts, kind="stable")
    is_known = lost_counts[order].cumsum() <= (1 - MIN_USABLE_FRACTION) * usable_counts[0]
    return [sites[index] for index in np.sort(order[is_known])]


def fit_marginal_model(model: SiteModel, history: EventHistory) -> SiteModel | None:
    """Fit ``model`` without its missing covariates, or return None if it has none."""
    sites = _select_known_sites(model.sites, history)
    if sites == model.sites:
        return None
    marginal = SiteModel(sites, np.zeros(FIELD + len(sites)), model.rate_link)
    marginal.is_polled = model.is_polled
    refit_models([marginal], [tabulate_segments(read_segments(history, sites), len(sites))[0]])
    return marginal
