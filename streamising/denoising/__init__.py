"""Estimation of the true states behind glitching sensors, from a whole log or online."""

from streamising.denoising.cleaning import Denoised, SensorReport, denoise
from streamising.denoising.filter import BeliefFilter
from streamising.denoising.fit import fit_noisy
from streamising.denoising.noisy_model import NoisyModel
from streamising.denoising.readings import Readings
from streamising.model.storage import ErrorRates

__all__ = [
    "BeliefFilter",
    "Denoised",
    "ErrorRates",
    "NoisyModel",
    "Readings",
    "SensorReport",
    "denoise",
    "fit_noisy",
]
