"""Converts readings and labels to a field on each site: half the log-likelihood ratio."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from streamising.common.arrays import Floats
from streamising.errors import InputError
from streamising.hidden.network import Network

# A value for each site in order, or for some sites by name.
PerSite = ArrayLike | Mapping[Any, float | None]


def compute_evidence_fields(
    network: Network, readings: PerSite, false_on: PerSite, false_off: PerSite, labels: PerSite
) -> Floats:
    """Return the field that the evidence adds to each site, infinite if its state is certain."""
    observed = _parse_spins(network, readings, "readings")
    labelled = _parse_spins(network, labels, "labels")
    false_on_rates = _parse_error_rates(network, false_on, observed)
    false_off_rates = _parse_error_rates(network, false_off, observed)
    on_likelihood = np.where(observed > 0, 1 - false_off_rates, false_off_rates)
    off_likelihood = np.where(observed > 0, false_on_rates, 1 - false_on_rates)
    on_likelihood[observed == 0] = off_likelihood[observed == 0] = 1
    on_likelihood[labelled < 0] = off_likelihood[labelled > 0] = 0
    if (impossible := np.flatnonzero((on_likelihood == 0) & (off_likelihood == 0))).size:
        index = impossible[0]
        site, reading = network.sites[index], "on" if observed[index] > 0 else "off"
        if labelled[index]:
            raise InputError(
                f"Site {site!r} is labelled {'on' if labelled[index] > 0 else 'off'} but reads "
                f"{reading}, which its error rates make impossible. Remove the label or the "
                "reading, or use rates above 0 and below 1."
            )
        raise InputError(
            f"Site {site!r} reads {reading}, which its error rates make impossible in either "
            "state. Remove the reading, or use rates above 0 and below 1."
        )
    with np.errstate(divide="ignore"):
        fields: Floats = (np.log(on_likelihood) - np.log(off_likelihood)) / 2
    return fields


def _parse_spins(network: Network, states: PerSite, name: str) -> Floats:
    """Return +1 for on, −1 for off and 0 for missing."""
    values = _to_site_array(network, states, name, allow_scalar=False)
    is_missing = np.isnan(values)
    if (invalid := np.flatnonzero(~is_missing & ~np.isin(values, (-1, 0, 1)))).size:
        raise InputError(
            f"The {name} contain {values[invalid[0]]:g} for site {network.sites[invalid[0]]!r}. "
            "Use 1 for on, 0 or -1 for off, and None or NaN for missing."
        )
    if (values == 0).any() and (values == -1).any():
        raise InputError(
            f"The {name} contain both 0 and -1, so one may mean missing. Use one of them for off, "
            "and None or NaN for missing."
        )
    return np.where(is_missing, 0.0, np.where(values > 0, 1.0, -1.0))


def _parse_error_rates(network: Network, raw_rates: PerSite, observed: Floats) -> Floats:
    rates = _to_site_array(network, raw_rates, "error rates", allow_scalar=True)
    is_unused = np.isnan(rates) & (observed == 0)
    if (invalid := np.flatnonzero(~is_unused & ~((rates >= 0) & (rates <= 1)))).size:
        rate = rates[invalid[0]]
        raise InputError(
            f"An error rate of site {network.sites[invalid[0]]!r} is "
            f"{'missing' if np.isnan(rate) else rate}. Use a probability from 0 to 1."
        )
    return rates


def _to_site_array(network: Network, data: PerSite, name: str, *, allow_scalar: bool) -> Floats:
    """Return one number for each site, with NaN for the sites that a mapping omits."""
    try:
        values = np.asarray(list(data.values()) if isinstance(data, Mapping) else data, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"The {name} cannot be converted ({error}). Use numbers.") from None
    count = len(data) if isinstance(data, Mapping) else network.size
    if values.shape != (count,) and not (allow_scalar and values.ndim == 0):
        raise InputError(
            f"The {name} have shape {values.shape}. Pass one value for each of the "
            f"{network.size:,} sites, or a dict from site to value."
        )
    if not isinstance(data, Mapping):
        return np.broadcast_to(values, count)
    site_values = np.full(network.size, np.nan)
    site_values[[network.get_site_index(site) for site in data]] = values
    return site_values
