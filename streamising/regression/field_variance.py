"""The sandwich estimate of the variance of a site's field, for sites that do not fit the model."""

import numpy as np

from streamising.eventlog.segments import Segments
from streamising.regression import fit
from streamising.regression.block_variance import compute_block_variance
from streamising.regression.design_matrix import compute_linear_predictor
from streamising.regression.fit import CLOCK, FIELD, SHIFT
from streamising.regression.site_model import LINKS, SiteModel
from streamising.regression.strata import build_strata
from streamising.regression.tables import tabulate_segments
from streamising.regression.tuning import MAX_BLOCK_COUNT


def estimate_field_inflation(
    model: SiteModel, segments: Segments, max_lack_of_fit_z: float
) -> float:
    """Return the variance of the field's estimate over blocks of ``segments``, divided by the
    model's variance. The result is at least 1, and is 1 if the site passes the fit test.
    """
    link, (table, cells) = LINKS[model.link], tabulate_segments(segments, len(model.sites))
    totals = fit.compute_totals(table)
    if not totals.flips:
        return 1.0
    theta, covariance, _, _ = fit.fit_model(table, model.theta, link, 0)
    rates, slopes = fit.compute_rates_and_slopes(table, theta, link)
    if (
        not link.dwell_only
        and build_strata(segments, cells, rates).lack_of_fit_z < max_lack_of_fit_z
    ):
        return 1.0

    # A segment's influence on the estimate is its score times the field's row of the covariance.
    row, spins = covariance[FIELD], 2.0 * (table.configs & 1) - 1
    weights = compute_linear_predictor(table.configs, row[FIELD:])
    if link.dwell_only:
        weights *= fit.estimate_sample_rate(totals) * (2 * spins + slopes)
        influences = weights[cells] * segments.durations
    else:
        weights = weights * slopes + row[CLOCK] + row[SHIFT] * (spins + slopes)
        influences = weights[cells] * (segments.flipped - rates[cells] * segments.durations)
    flips_per_block = 2 * (1 + int(totals.flips) // (2 * MAX_BLOCK_COUNT))
    blocks = (segments.flipped.cumsum() - segments.flipped) // flips_per_block
    block_sums = np.bincount(blocks, influences).astype(np.float64)
    return max(1.0, float(compute_block_variance(block_sums)[1] / row[FIELD]))
