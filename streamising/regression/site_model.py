"""Each site's active set, and the regression of its flips on that set."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from streamising.common.arrays import Floats, Ints
from streamising.numerics.jit import inner_kernel, kernel
from streamising.numerics.ragged import Ragged, pack_ragged
from streamising.regression import evidence, fit, tuning
from streamising.regression.fit import FIELD, RateLink, TableTotals
from streamising.regression.tables import CountTable

LINKS = {
    "glauber": RateLink(1.0),
    "metropolis": RateLink(24.0),
    "metropolis, two rates": RateLink(24.0, shifted=True),
    "exponential": RateLink(0.25),
    "polled": RateLink(1.0, dwell_only=True),
}
RATE_LINKS = [name for name, link in LINKS.items() if not link.dwell_only]
LINK_NUMBERS = {name: number for number, name in enumerate(LINKS)}
POLLED = LINK_NUMBERS["polled"]
_LINK_NAMES, _LINK_PARAMETERS = list(LINKS), np.array(list(LINKS.values()), float)


@dataclass
class SiteModel:
    sites: list[int]
    """The target site, followed by the covariates in its active set."""
    theta: Floats = field(default_factory=lambda: np.zeros(FIELD + 1))
    rate_link: str = "glauber"
    link: str = "glauber"
    """The link of the current fit: ``rate_link``, unless the timestamps are too coarse for it."""
    is_polled: bool = False
    """The polling diagnosis of the site's latest pair test."""
    link_gains: Floats = field(default_factory=lambda: np.zeros(len(RATE_LINKS)))
    covariate_scores: dict[int, tuple[float, float]] = field(default_factory=dict)
    """Each covariate's score and information."""
    field_estimate: tuple[float, float] | None = None
    """h according to the configured method, and its standard error with ``field_inflation``."""
    field_inflation: float = 1.0
    """The empirical variance of h divided by the model's, or 1 if the site fits the model."""
    shorter_mean_dwell: float = 0.0
    """The smaller of the mean dwell times of the two states."""
    field_information: float = 0.0
    clock: float = 0.0
    conditional_variance: float = 0.0
    """The mean variance of the site's state, given its covariates."""
    usable_flip_count: int = 0
    refit_deadline: tuple[float, float] = (0, 0)
    """The site's flip count and the log position at either of which the fit becomes stale."""
    link_comparison_deadline: int = 0
    published_interval: tuple[float, float] = (-math.inf, math.inf)
    """The field's interval in its latest update."""
    flip_rate: float = 0.0
    current_regime: "SiteModel | None" = None
    """The fit to the flips since the last change of field or clock, if older flips are retained."""
    marginal: "SiteModel | None" = None
    """The fit without the covariates that were unknown during many of the site's flips, if any."""

    @property
    def missing_sites(self) -> set[int]:
        """The covariates that ``marginal`` omits."""
        return set(self.sites).difference(self.marginal.sites) if self.marginal else set()

    @property
    def max_rate(self) -> float:
        """The supremum of the flip rate over all fields: the conventional definition of a clock."""
        if self.current_regime:
            return self.current_regime.max_rate
        return float(self.clock * 2 ** (1 / LINKS[self.link].sharpness - 1))

    @property
    def is_conclusive(self) -> bool:
        """Whether every covariate is so significant that a refit would change no decision."""
        for score, information in self.covariate_scores.values():
            if not score * score > tuning.CONCLUSIVE_Z**2 * information:
                return False
        return self.usable_flip_count > 500

    def get_field_interval(self, alpha: float) -> tuple[float, float, float]:
        if self.current_regime:
            return self.current_regime.get_field_interval(alpha)
        if not self.field_estimate:
            return math.nan, -math.inf, math.inf
        estimate, error = self.field_estimate
        radius = evidence.compute_interval_radius(error**-2, alpha)
        return estimate, estimate - radius, estimate + radius

    def set_field_estimate(self, estimate: tuple[float, float] | None) -> None:
        """Set ``field_estimate`` from h and its model standard error."""
        self.field_estimate = estimate and (estimate[0], estimate[1] * self.field_inflation**0.5)

    def get_fit_of(self, covariate: int) -> "SiteModel":
        """Return the fit that estimates the coupling of ``covariate`` from the most flips."""
        return self.marginal if self.marginal and covariate in self.marginal.sites else self

    def add_covariate(self, site: int) -> None:
        self.sites.append(site)
        self.theta = np.append(self.theta, 0.0)
        if self.marginal:
            self.marginal.add_covariate(site)

    def remove_covariate(self, site: int) -> None:
        self.theta = np.delete(self.theta, FIELD + self.sites.index(site))
        self.sites.remove(site)
        if self.marginal and site in self.marginal.sites:
            self.marginal.remove_covariate(site)


@inner_kernel
def get_link(number: int) -> RateLink:
    parameters = _LINK_PARAMETERS
    return RateLink(parameters[number, 0], parameters[number, 1] > 0, parameters[number, 2] > 0)


@inner_kernel
def has_coarse_times(totals: TableTotals, covariate_count: int) -> bool:
    max_tied_count = 2 + tuning.MAX_TIED_FRACTION * covariate_count * totals.flips
    return covariate_count > 0 and totals.tied > max_tied_count


@kernel
def _fit_tables(
    tables: tuple[Ints, Floats, Ints],
    thetas: Ragged[np.float64],
    links: Ints,
    results: Floats,
    scores: Floats,
) -> None:
    """Fit each table with its link, and write the log-likelihood to column 0 of ``results``.

    If ``scores`` has rows, also update ``thetas`` and ``links``, fill the other columns of
    ``results``, and write each coupling's score and information to ``scores``.
    """
    (configs, counts, rows), (parameters, offsets) = tables, thetas
    for k in range(len(links)):
        table = CountTable(configs[rows[k] : rows[k + 1]], counts[rows[k] : rows[k + 1]])
        theta, totals = parameters[offsets[k] : offsets[k + 1]], fit.compute_totals(table)
        if len(scores) and has_coarse_times(totals, len(theta) - FIELD - 1):
            links[k] = POLLED
        link = get_link(links[k])
        optimum = fit.fit_model(table, theta, link, 0)
        results[k, 0] = optimum.log_likelihood
        if not len(scores):
            continue
        for column in range(len(theta)):
            theta[column], index = optimum.theta[column], offsets[k] + column
            if column > FIELD:
                statistics = fit.compute_covariate_evidence(table, optimum, link, column - FIELD)
                scores[index, 0], scores[index, 1] = statistics
        results[k, 1], results[k, 2] = fit.compute_clock_and_variance(table, theta, link)
        results[k, 3], results[k, 4] = optimum.information[FIELD, FIELD], theta[FIELD]
        results[k, 5], results[k, 6] = math.sqrt(optimum.covariance[FIELD, FIELD]), totals.flips
        results[k, 7] = totals.flips / (totals.dwell if totals.dwell else 1.0)
        results[k, 8] = 2 * min(totals.on_dwell, totals.dwell - totals.on_dwell) / totals.flips


def _pack_tables(tables: Sequence[CountTable]) -> tuple[Ints, Floats, Ints]:
    if len(tables) == 1:
        return *tables[0], np.array([0, len(tables[0].configs)])
    configs, offsets = pack_ragged([table.configs for table in tables])
    return configs, np.concatenate([table.counts for table in tables]), offsets


def compare_links(models: Sequence[SiteModel], tables: Sequence[CountTable]) -> None:
    """Set each model's ``link_gains``: the log-likelihood of each rate link minus Glauber's."""
    packed_tables, thetas = _pack_tables(tables), pack_ragged([model.theta for model in models])
    results, no_scores = np.empty((len(RATE_LINKS), len(models), 1)), np.empty((0, 2))
    for name, link_results in zip(RATE_LINKS, results, strict=True):
        links = np.full(len(models), LINK_NUMBERS[name])
        _fit_tables(packed_tables, thetas, links, link_results, no_scores)
    for model, gains in zip(models, (results - results[0])[..., 0].T, strict=True):
        model.link_gains = gains.copy()


def refit_models(models: Sequence[SiteModel], tables: Sequence[CountTable]) -> None:
    """Fit each model to its table, in a single kernel call."""
    parameters, offsets = thetas = pack_ragged([model.theta for model in models])
    links = np.array([POLLED if m.is_polled else LINK_NUMBERS[m.rate_link] for m in models])
    results, scores = np.empty((len(models), 9)), np.zeros((len(parameters), 2))
    _fit_tables(_pack_tables(tables), thetas, links, results, scores)
    score_rows, start = list(zip(*scores.T.tolist(), strict=True)), 0
    rows = zip(models, links.tolist(), offsets[1:].tolist(), results.tolist(), strict=True)
    for model, link, end, (_, clock, variance, information, h, error, flips, rate, dwell) in rows:
        model.link, model.theta = _LINK_NAMES[link], parameters[start:end].copy()
        coupling_scores = score_rows[start + FIELD + 1 : end]
        model.covariate_scores = dict(zip(model.sites[1:], coupling_scores, strict=True))
        model.conditional_variance, model.field_information = variance, information
        model.clock, model.usable_flip_count, model.flip_rate = clock, round(flips), rate
        model.shorter_mean_dwell = dwell if clock else 0.0
        model.set_field_estimate((h, error) if clock else None)
        start = end


def compute_asymmetry_z(model_a: SiteModel, model_b: SiteModel) -> float:
    """Return |z| for the difference between the two directions' estimates of a pair's coupling."""
    forward = model_a.covariate_scores.get(model_b.sites[0])
    backward = model_b.covariate_scores.get(model_a.sites[0])
    return compute_difference_z(forward, backward) if forward and backward else 0.0


def compute_difference_z(a: tuple[float, float], b: tuple[float, float]) -> float:
    """Return |z| for the difference of two coupling estimates, each a score and its information."""
    variance_a, variance_b = 1 / (a[1] + tuning.COUPLING_RIDGE), 1 / (b[1] + tuning.COUPLING_RIDGE)
    return abs(a[0] * variance_a - b[0] * variance_b) / math.sqrt(variance_a + variance_b)


def choose_links(models: list[SiteModel]) -> list[int]:
    """Select each site's rate link, favouring the best common one. Return the changed sites."""
    gains = np.array([model.link_gains for model in models]) - tuning.LINK_PENALTIES
    # Losses are clipped so that one outlier cannot determine the common link.
    clipped = np.maximum(gains - gains.max(axis=1, keepdims=True), -tuning.SITE_LINK_PENALTY)
    gains[:, clipped.sum(axis=0).argmax()] += tuning.SITE_LINK_PENALTY
    changed_sites = []
    for model, best_link in zip(models, gains.argmax(axis=1).tolist(), strict=True):
        if model.rate_link != RATE_LINKS[best_link]:
            model.rate_link = RATE_LINKS[best_link]
            changed_sites.append(model.sites[0])
    return changed_sites
