"""The smoother, the noise-aware fit and the filter, through the Python API."""

import math
from dataclasses import replace

import numpy as np
import pytest
from glitches import (
    add_glitches,
    compute_error_ratio,
    compute_exact_posteriors,
    merge_reports,
    sample_on_grid,
)

from streamising import InputError, OutOfOrderError
from streamising.denoising import (
    BeliefFilter,
    ErrorRates,
    NoisyModel,
    Readings,
    denoise,
    fit_noisy,
    neighbourhood_events,
    tuning,
)
from streamising.denoising import sampler as sampler_module
from streamising.denoising.evidence import compute_clamped_evidence
from streamising.denoising.m_step import GLAUBER, fit_ising
from streamising.denoising.sampler import GibbsSampler
from streamising.model import Glauber, IsingModel, Metropolis, Schedule, lattice, simulate, tree

TREE = tree(7, 1.0)
TRUTH = simulate(TREE, 4000, seed=1)
NOISY = add_glitches(TRUTH, 0.05, 0.5)


def add_error_rates(ising, onset=0.05, recovery=0.5):
    return NoisyModel(ising, dict.fromkeys(map(str, ising.sites), ErrorRates(onset, recovery)))


def get_statuses(result):
    return [sensor.verdict for sensor in result.sensors]


@pytest.fixture(params=["tables by cell", "no tables"])
def table_mode(request, monkeypatch):
    """Only large neighbourhoods have no tables, and those cannot be enumerated."""
    if request.param == "no tables":
        monkeypatch.setattr(neighbourhood_events, "MAX_DENSE_TABLE_DEGREE", 0)


@pytest.mark.parametrize("dynamics", [Glauber(), Metropolis()])
def test_smoother_matches_exact_enumeration_on_a_cycle(dynamics, table_mode):
    settings = {"fields": [0.3, 0, -0.2, 0], "clocks": [1, 2, 0.5, 1], "dynamics": dynamics}
    model = add_error_rates(lattice((4,), [0.8, -0.6, 0.7, -0.9], periodic=True, **settings))
    noisy = add_glitches(simulate(model.ising, 600), 0.05, 0.5)
    result = denoise(Readings.of(noisy), model)
    assert get_statuses(result) == ["lies"] * 4
    expected = compute_exact_posteriors(model, noisy)[1]
    assert np.abs(result.chance_on[4:] - expected).mean() < 0.015


def build_sampler(model, reports):
    return GibbsSampler(Readings.of(reports).changes, model.build_network(), seed=0)


@pytest.mark.parametrize("noisy_site", [0, 2])
@pytest.mark.parametrize(
    "ising", [tree(3, [0.8, -0.5], fields=0.2), tree(71, 0.1, branching=70)], ids=["path", "hub"]
)
def test_evidence_equals_the_likelihood_ratio_of_all_paths(ising, noisy_site):
    """Sum over the noisy site's true states, with rates from the definition of the model."""
    onset, recovery, size = 0.2, 0.9, ising.size
    model = NoisyModel(ising, {str(noisy_site): ErrorRates(onset, recovery)})
    is_noisy, couplings = np.arange(size) == noisy_site, ising.coupling_matrix()
    reports = add_glitches(simulate(ising, 100), onset * is_noisy, recovery)
    spins, log_ratio = 2.0 * reports.states[:size] - 1, 0.0
    weights = np.array([recovery, onset]) / (onset + recovery)  # correct and inverted
    for gap, site in zip(np.diff(reports.times[size - 1 :]), reports.sites[size:], strict=True):
        true_spins = np.array([spins, np.where(is_noisy, -spins, spins)])
        fields = true_spins @ couplings + ising.fields
        rates = 1 / (1 + np.exp(2 * true_spins * fields))
        weights *= np.exp(-gap * (rates.sum(axis=1) + np.array([onset, recovery])))
        switches = is_noisy[site] * np.array([recovery, onset]) * weights[::-1]
        weights = weights * rates[:, site] + switches
        log_ratio += math.log(weights.sum() / rates[0, site]) + gap * rates[0].sum()
        weights /= weights.sum()
        spins[site] *= -1
    evidence = compute_clamped_evidence(build_sampler(model, reports))
    assert evidence == pytest.approx(log_ratio * is_noisy, abs=1e-3)


def test_sampled_paths_keep_their_tables_current(table_mode):
    """The fit of an updated sample equals that of a noise-free log of the same states."""
    outage = np.array([1000.0]), np.array([1]), np.array([np.nan])
    sampler = build_sampler(add_error_rates(TREE), merge_reports([NOISY, outage]))
    sampler.run_burn_in(3)
    changes = sampler.changes
    sample = (column[changes.order] for column in (changes.times, changes.sites, sampler.states))
    times, sites, states = sample
    reference = build_sampler(
        NoisyModel(TREE), (times, sites, np.where(states == 2, np.nan, states))
    )
    actual, expected = (fit_ising(item, GLAUBER) for item in (sampler, reference))
    assert np.mean(sampler.states != changes.states) > 0.1
    assert np.concatenate(actual[:3]) == pytest.approx(np.concatenate(expected[:3]), abs=1e-4)


def test_concurrent_batches_give_the_same_sample(monkeypatch):
    model = add_error_rates(lattice((5, 5), 0.4))
    noisy = add_glitches(simulate(model.ising, 300), 0.05, 0.5)
    samplers = [build_sampler(model, noisy)]
    monkeypatch.setattr(sampler_module, "BATCH_EVENT_COUNT", 1)
    samplers.append(build_sampler(model, noisy))
    for sampler in samplers:
        sampler.run_burn_in(20)
    assert samplers[0].states.tolist() == samplers[1].states.tolist()


def test_pilot_runs_on_a_prefix_fit_a_site_that_starts_later(monkeypatch):
    monkeypatch.setattr(tuning, "PILOT_REPORTS_PER_SITE", 120)
    is_reported = (NOISY.sites != 6) | (NOISY.times > 600)
    fractions = []
    result = denoise(
        Readings.of([column[is_reported] for column in NOISY]), progress=fractions.append
    )
    assert get_statuses(result) == ["lies"] * 7
    assert result.model.ising.couplings == pytest.approx([1.0] * 6, abs=0.25)
    assert fractions == sorted(fractions) and fractions[0] < 0.5 and fractions[-1] == 1


@pytest.mark.parametrize("unit", [1.0, 3600.0])
def test_denoise_fits_the_model_and_removes_errors_in_any_time_unit(unit):
    truth, noisy = (log._replace(times=log.times * unit) for log in (TRUTH, NOISY))
    readings = Readings.of(noisy)
    graph = readings.graph()
    result = denoise(readings, graph)
    assert compute_error_ratio(truth, noisy, result.cleaned) < 0.62
    assert len(graph.likely) > 6
    assert result.model.ising.pairs.tolist() == TREE.pairs.tolist()
    assert result.model.ising.couplings.mean() == pytest.approx(1.0, abs=0.08)
    rates = np.array([[sensor.onset, sensor.recovery] for sensor in result.sensors])
    assert rates.mean(axis=0) * unit == pytest.approx([0.05, 0.5], rel=0.15)


def test_short_glitches_are_not_mistaken_for_a_fast_clock():
    noisy = add_glitches(TRUTH, 0.2, 5.0)
    assert compute_error_ratio(TRUTH, noisy, denoise(Readings.of(noisy)).cleaned) < 0.55


def test_long_glitches_are_not_mistaken_for_short_ones():
    """Short glitches with a slow clock are a local maximum, which has false edges on this log."""
    truth = simulate(TREE, 5000, seed=13)
    noisy = add_glitches(truth, 0.01, 0.1, seed=14)
    result = denoise(Readings.of(noisy))
    assert result.model.ising.pairs.tolist() == TREE.pairs.tolist()
    assert compute_error_ratio(truth, noisy, result.cleaned) < 0.6


def test_metropolis_is_detected_despite_noise():
    noisy = add_glitches(simulate(replace(TREE, dynamics=Metropolis()), 4000), 0.05, 0.5)
    assert fit_noisy(Readings.of(noisy)).ising.dynamics == Metropolis()


def test_only_noisy_sensors_are_corrected():
    noisy = add_glitches(TRUTH, [0, 0.05, 0, 0, 0, 0.05, 0], 0.5)
    changed = [s.site for s in denoise(Readings.of(noisy)).sensors if s.changed_share]
    assert changed == [1, 5]


def simulate_bursts(site, rng):
    starts = np.cumsum(0.5 + rng.exponential(0.5, 600) + 40 * (rng.random(600) < 0.1))
    times = np.r_[0, np.c_[starts, starts + 0.4].ravel()]
    return times, np.full(len(times), site), np.arange(len(times)) % 2


def simulate_delayed_bursts():
    """Site 1 follows most pulses of site 0, so the unmatched pulses resemble glitches."""
    rng = np.random.default_rng(0)
    times, sites, states = leading = simulate_bursts(0, rng)
    is_kept = np.r_[True, np.repeat(rng.random(600) < 0.7, 2)]
    delayed = times[is_kept] + 0.05, sites[is_kept] + 1, states[is_kept]
    return merge_reports([leading, delayed, simulate_bursts(2, rng)])


def simulate_seasonality():
    pairs = IsingModel(16, np.arange(16).reshape(8, 2), 0.4)
    models_by_time = {t: replace(pairs, fields=0.8 * math.sin(t / 95)) for t in range(20, 2000, 20)}
    return simulate(Schedule(pairs, models_by_time), 2000)


def simulate_removed_edge():
    dynamics = Metropolis(0.7, 0.3)
    before = IsingModel(3, [(0, 1), (1, 2)], [0.8, -0.4], fields=[0, 0.3, 0], dynamics=dynamics)
    return simulate(Schedule(before, {2500: replace(before, couplings=[0.8, 0])}), 5000, seed=3)


NOISE_FREE_LOGS = {
    "change": simulate_removed_edge,
    "dense": lambda: TRUTH,
    "sparse": lambda: simulate(tree(7, 0.6, fields=-1.0), 20_000),
    "bursts": simulate_delayed_bursts,
    "seasonality": simulate_seasonality,
}


@pytest.mark.parametrize("kind", NOISE_FREE_LOGS)
def test_noise_free_log_is_unchanged(kind):
    readings = Readings.of(NOISE_FREE_LOGS[kind]())
    result = denoise(readings)
    assert len(result.cleaned.times) == len(readings.times) > 1000
    assert (result.cleaned.states == readings.states).all()


def test_supplied_error_rates_are_ignored_for_repaired_sensors():
    assert get_statuses(denoise(Readings.of(TRUTH), add_error_rates(TREE))).count("lies") == 0


def test_unknown_intervals_and_repeats_affect_only_their_own_rows():
    is_reported = (NOISY.sites != 1) | (NOISY.times < 1000) | (NOISY.times > 1500)
    outage = np.array([1000.0]), np.array([1]), np.array([np.nan])
    reported = [column[is_reported] for column in NOISY]
    logs = (merge_reports([*[reported] * copy_count, outage]) for copy_count in (1, 2))
    once, twice = (denoise(Readings.of(log), add_error_rates(TREE)) for log in logs)
    cleaned = once.cleaned
    assert cleaned.times[cleaned.states == 2].tolist() == [1000.0]
    assert not ((cleaned.sites == 1) & (cleaned.times > 1000) & (cleaned.times < 1500)).any()
    assert get_statuses(once) == ["lies"] * 7
    assert twice.sensors == once.sensors


@pytest.mark.parametrize(
    "reports",
    [([0], ["a"], [1]), ([0, 1], ["a", "b"], [None, None]), ([0] * 200, ["a"] * 200, [0, 1] * 100)],
)
def test_degenerate_logs_are_unchanged(reports):
    readings = Readings.of(reports)
    assert denoise(readings).cleaned.states.tolist() == readings.states.tolist()


def test_filter_is_exact_with_one_noisy_sensor():
    model = NoisyModel(tree(3, 0.8, fields=0.2), {"0": ErrorRates(0.05, 0.5)})
    noisy, probabilities = add_glitches(simulate(model.ising, 300), [0.05, 0, 0], 0.5), []
    belief_filter = BeliefFilter(model)
    for time, site, state in zip(*noisy, strict=True):
        belief_filter.observe_many([time], [site], [state])
        probabilities.append(belief_filter.beliefs()[site])
    # The two filters start from different priors, whose effect decays quickly.
    expected = compute_exact_posteriors(model, noisy)[0]
    assert probabilities[53:] == pytest.approx(expected[50:], abs=1e-4)


def compute_beliefs_on_grid(model, noisy, grid):
    belief_filter, rows = BeliefFilter(model), []
    offsets = np.r_[0, np.searchsorted(noisy.times, grid)]
    for time, start, end in zip(grid, offsets, offsets[1:], strict=False):
        belief_filter.observe_many(*(column[start:end] for column in noisy))
        rows.append(list(belief_filter.beliefs(time).values()))
    return np.array(rows).T, belief_filter


def test_filter_improves_on_the_readings_and_is_independent_of_batching():
    grid = np.linspace(1, 4000, 2000)
    beliefs, belief_filter = compute_beliefs_on_grid(add_error_rates(TREE), NOISY, grid)
    truth = sample_on_grid(TRUTH, grid)
    assert np.mean((beliefs - truth) ** 2) < 0.8 * np.mean(sample_on_grid(NOISY, grid) != truth)
    batch_filter = BeliefFilter(add_error_rates(TREE))
    batch_filter.observe_many(*NOISY)
    assert batch_filter.beliefs() == belief_filter.beliefs()


def test_filter_infers_an_unreported_site_from_its_neighbours():
    grid, is_reported = np.linspace(1, 4000, 2000), TRUTH.sites != 1
    noisy = TRUTH._make(column[is_reported] for column in TRUTH)
    beliefs = compute_beliefs_on_grid(NoisyModel(TREE), noisy, grid)[0]
    assert np.mean((beliefs[1] > 0.5) == sample_on_grid(TRUTH, grid)[1]) > 0.9


def test_an_unknown_site_relaxes_to_its_field():
    belief_filter = BeliefFilter(NoisyModel(IsingModel(["a"], fields=0.5, clocks=2.0)))
    belief_filter.observe_many([0, 1, 1], ["a", "a", "unmodelled"], [0, None, 1])
    expected = (1 + math.tanh(0.5)) / 2 * -math.expm1(-2 * 0.3)
    assert belief_filter.beliefs(1.3) == pytest.approx({"a": expected, "unmodelled": 1.0})
    with pytest.raises(OutOfOrderError):
        belief_filter.observe_many([0.5], ["a"], [1])
    belief_filter.new_run()
    assert belief_filter.beliefs() == {}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (Readings.of, "Pass the times"),
        (lambda: Readings.of(([0, 1], ["a"], [1])), "one of each"),
        (lambda: Readings.of(([0], [1.5], [1])), "string or an integer"),
        (lambda: ErrorRates(0.5, 0.1), "higher recovery"),
        (lambda: NoisyModel(TREE, {"pump": ErrorRates(0.1, 1)}), "names of its sites"),
        (lambda: denoise(Readings.of(NOISY), IsingModel(["pump"])), "model of this system"),
    ],
)
def test_invalid_input_raises_input_error(call, message):
    with pytest.raises(InputError, match=message):
        call()
