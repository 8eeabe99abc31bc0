"""Replacement of noisy sensors' readings with their more probable true states."""

from dataclasses import dataclass

import numpy as np

from streamising.common.arrays import Flags, Floats, States
from streamising.common.progress import ProgressCallback, ignore_progress, split_progress
from streamising.common.states import ON, UNKNOWN
from streamising.common.types import Site
from streamising.denoising import tuning
from streamising.denoising.diagnostics import find_misfit_sites
from streamising.denoising.evidence import compute_clamped_evidence
from streamising.denoising.fit import NoisyFit, SensorStatus, align_model, run_em
from streamising.denoising.noisy_model import NoisyModel
from streamising.denoising.readings import Readings, find_flips
from streamising.denoising.sampler import GibbsSampler
from streamising.model import IsingModel
from streamising.results.graph import Graph


@dataclass(frozen=True)
class SensorReport:
    site: Site
    verdict: SensorStatus
    """Only a sensor with the value "lies" is corrected."""
    onset: float
    recovery: float | None
    changed_share: float
    """The corrected fraction of the time during which the state was known."""
    flips_read: int
    flips_written: int
    pulses_read: int
    pulses_removed: int
    """The number of intervals that read on and were removed entirely."""


@dataclass(frozen=True, eq=False)
class Denoised:
    cleaned: Readings
    """Each site's first report and state changes, and each run's last report."""
    model: NoisyModel
    sensors: tuple[SensorReport, ...]
    chance_on: Floats
    """For each input report, the probability of on until its site's next; NaN if unknown."""


def denoise(
    readings: Readings,
    model: NoisyModel | IsingModel | Graph | None = None,
    *,
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
) -> Denoised:
    """Clean a log. Parameters that ``model`` does not supply are learned, as by ``fit_noisy``."""
    graph_progress, fit_progress, sweep_progress = split_progress(progress, tuning.PHASE_WEIGHTS)
    readings.graph(graph_progress)  # every fit needs its changes and unreported causes
    if isinstance(model, NoisyModel):
        fit = _validate_model(align_model(model, readings), readings, seed)
    else:
        fit = run_em(readings, model, seed, fit_progress)
    changes, sweep_count = readings.changes, tuning.SMOOTHING_SWEEPS
    is_noisy = np.array([status == "lies" for status in fit.statuses])
    error_probabilities = np.zeros(len(changes.states))
    for sweep in range(sweep_count if is_noisy.any() else 0):
        error_probabilities += fit.sampler.run_sweep().error_probabilities
        sweep_progress((sweep + 1) / sweep_count)
    error_probabilities *= is_noisy[changes.sites] / sweep_count
    states = changes.states ^ (error_probabilities > tuning.MIN_ERROR_PROBABILITY)
    probabilities = np.where(states == UNKNOWN, np.nan, abs(changes.states - error_probabilities))
    is_kept = _select_reports(readings, states)
    report_states = np.nan_to_num(_expand_to_reports(readings, states.astype(float)), nan=UNKNOWN)
    run_starts = np.searchsorted(np.flatnonzero(is_kept), readings.run_starts)
    times, sites = readings.times[is_kept], readings.sites[is_kept]
    kept_states = report_states[is_kept].astype(np.int8)
    cleaned = Readings(readings.names, times, sites, kept_states, run_starts)
    sensors = tuple(_summarize_sensor(readings, fit, states, site) for site in range(len(is_noisy)))
    chance_on = _expand_to_reports(readings, probabilities)
    progress(1.0)
    return Denoised(cleaned, fit.model, sensors, chance_on)


def _validate_model(model: NoisyModel, readings: Readings, seed: int) -> NoisyFit:
    """Test a supplied model: since its fit, a sensor may have been repaired or a site changed."""
    sampler = GibbsSampler(readings.changes, model.build_network(), seed)
    onsets = sampler.network.onsets
    onsets[compute_clamped_evidence(sampler) < tuning.MIN_EVIDENCE_TO_KEEP_RATES] = 0.0
    sampler.run_burn_in(tuning.BURN_IN_SWEEPS)
    is_misfit = find_misfit_sites(sampler) | readings.has_other_cause
    statuses: list[SensorStatus] = []
    for site, name in enumerate(readings.names):
        if not model.get_error_rates(name).proven or not onsets[site]:
            statuses.append("no_evidence")
        elif is_misfit[site]:
            statuses.append("does_not_fit")
            onsets[site] = 0.0
        else:
            statuses.append("lies")
    return NoisyFit(model, statuses, sampler)


def _expand_to_reports(readings: Readings, change_values: Floats) -> Floats:
    """Convert one value per state change to one per report, repeats included."""
    indices, values = readings.changes.report_indices, np.full(len(readings.times), np.nan)
    values[indices[indices >= 0]] = change_values[indices >= 0]
    order = np.argsort(readings.sites, kind="stable")
    last_filled = np.maximum.accumulate(np.arange(len(order)) * ~np.isnan(values[order]))
    values[order] = values[order][last_filled]
    values[readings.states == UNKNOWN] = np.nan
    return values


def _select_reports(readings: Readings, states: States) -> Flags:
    indices, is_kept = readings.changes.report_indices, np.zeros(len(readings.times), bool)
    is_kept[indices[(np.diff(states, prepend=UNKNOWN) != 0) & (indices >= 0)]] = True
    is_kept[np.unique(readings.sites, return_index=True)[1]] = True
    for run in readings.runs:
        is_kept[[run.start, run.stop - 1]] = True  # preserves the run's duration
    return is_kept


def _summarize_sensor(readings: Readings, fit: NoisyFit, states: States, site: int) -> SensorReport:
    changes, rows = readings.changes, readings.changes.get_slice(site)
    observed, corrected, durations = changes.states[rows], states[rows], changes.durations[rows]
    rates = fit.model.get_error_rates(readings.names[site])
    return SensorReport(
        site=readings.names[site],
        verdict=fit.statuses[site],
        onset=rates.onset,
        recovery=rates.recovery if rates.onset else None,
        changed_share=float(durations[observed != corrected].sum() / (durations.sum() or 1.0)),
        flips_read=int(find_flips(observed).sum()),
        flips_written=int(find_flips(corrected).sum()),
        pulses_read=int(np.count_nonzero(observed == ON)),
        pulses_removed=int(np.count_nonzero((observed == ON) & (corrected != ON))),
    )
