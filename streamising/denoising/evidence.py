"""The evidence that a sensor is noisy, when its neighbours' true states are unobserved.

Neighbour states sampled under the noisy hypothesis overstate the evidence. Those sampled with the
sensor clamped to its readings understate it. The estimate is the mean of the two.
"""

import numpy as np

from streamising.common.arrays import Flags, Floats
from streamising.denoising import tuning
from streamising.denoising.colouring import assign_colours
from streamising.denoising.filter import compute_log_likelihood
from streamising.denoising.sampler import GibbsSampler


def sample_evidence(sampler: GibbsSampler, site_mask: Flags) -> Floats:
    """Return two rows: each sensor's log evidence of noise, and its neighbours' contribution."""
    sweeps = (sampler.run_sweep(site_mask) for _ in range(tuning.EVIDENCE_DRAW_COUNT))
    return np.asarray(np.mean([(s.evidence, s.neighbour_evidence) for s in sweeps], axis=0))


def estimate_debiased_evidence(sampler: GibbsSampler) -> Floats:
    """Return the rows of ``sample_evidence``, corrected for its bias towards noise."""
    upper, saved_states = sample_evidence(sampler, sampler.network.is_noisy), sampler.states.copy()
    lower, groups = upper.copy(), assign_colours(sampler.network, tuning.CLAMP_GROUP_COUNT)
    for group in np.unique(groups[sampler.network.is_noisy]):
        sampler.is_clamped[:] = is_member = groups == group
        sampler.run_burn_in(tuning.EVIDENCE_BURN_IN_SWEEPS)
        lower[:, is_member] = sample_evidence(sampler, is_member)[:, is_member]
        sampler.set_states(saved_states)
    sampler.is_clamped[:] = False
    return (upper + lower) / 2


def compute_clamped_evidence(sampler: GibbsSampler) -> Floats:
    """Return each sensor's evidence with all others clamped. It is exact on a noise-free log."""
    sampler.set_states(sampler.changes.states)
    sampler.is_clamped[:] = True
    evidence = sampler.run_sweep(sampler.is_clamped).evidence
    sampler.is_clamped[:] = False
    return evidence


def estimate_log_likelihood(sampler: GibbsSampler) -> float:
    """Estimate the log-likelihood of the readings under the sampler's model.

    Clamping one more group at a time leads to the noise-free model, whose likelihood is exact.
    Each step changes the log-likelihood by the evidence of its group.
    """
    network, saved_states = sampler.network, sampler.states.copy()
    groups = assign_colours(network, tuning.CLAMP_GROUP_COUNT)
    total = compute_log_likelihood(network._replace(onsets=0 * network.onsets), sampler.changes)
    for group in range(groups.max() + 2):
        sampler.is_clamped[:] = groups < group
        sampler.run_burn_in(tuning.EVIDENCE_BURN_IN_SWEEPS * (group > 0))
        # This is the underestimate for the previous group, and the overestimate for the next.
        total += sample_evidence(sampler, (groups == group - 1) | (groups == group))[0].sum() / 2
    sampler.is_clamped[:] = False
    sampler.set_states(saved_states)
    return total
