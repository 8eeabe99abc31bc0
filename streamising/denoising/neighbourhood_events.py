"""For each centre site, its own state changes and its neighbours', merged in time order.

Slot 0 of a neighbourhood is the centre, and slot k is its k-th neighbour. Each event has a cell:
an integer with the sampled states before the event, which indexes small tables of rates. In a
neighbourhood that is too large for such tables, cells omit the neighbours' states.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamising.common.arrays import Flags, Ints, Singles, States
from streamising.common.states import ON, UNKNOWN
from streamising.denoising.noisy_model import NoisyNetwork
from streamising.denoising.readings import StateChanges
from streamising.denoising.tuning import MAX_DENSE_TABLE_DEGREE
from streamising.numerics.jit import inner_kernel, kernel
from streamising.numerics.ragged import compute_offsets
from streamising.regression.tables import DWELL, FLIPS, TIED, CountTable

Indices = NDArray[np.uint32]

FLIP_MASK, CENTRE_MASK = 1, 2
"""In a cell: the event is a true flip of the centre; the centre is on. Slot k has bit k + 1."""


class NeighbourhoodEvents(NamedTuple):
    """The member ``network.offsets[centre] + centre + slot`` is one slot of one neighbourhood."""

    offsets: Ints  # centre i has the events from offsets[i] to offsets[i + 1]
    cells: Indices
    gaps: Singles  # time since the previous event; 0 if a site of the neighbourhood was unknown
    cell_counts: Ints  # per centre: the size of a table by cell; 0 if cells omit the neighbours
    member_offsets: Ints  # centre i has the members from member_offsets[i] to member_offsets[i + 1]
    member_sites: Ints
    reverse_members: Ints  # per member: the member with its site and its centre exchanged
    position_offsets: Ints  # per member: the start of its range of positions
    positions: Indices  # per member and change of its site: the index among the centre's events
    is_observed: Flags  # per change: whether the reading flipped in a known neighbourhood


def merge_events(changes: StateChanges, network: NoisyNetwork) -> NeighbourhoodEvents:
    """Return the events, with cells for a sample in which every site is off."""
    sites, degrees = np.arange(len(network.fields)), np.diff(network.offsets)
    starts, member_offsets = network.offsets[:-1], compute_offsets(degrees + 1)
    member_sites = np.insert(network.neighbours, starts, sites)
    reverse_members = network.reverse_links + network.neighbours + 1
    reverse_members = np.insert(reverse_members, starts, member_offsets[:-1])
    position_offsets = compute_offsets(np.diff(changes.offsets)[member_sites])
    offsets, size = position_offsets[member_offsets], position_offsets[-1]
    cell_counts = 4 << np.minimum(degrees, MAX_DENSE_TABLE_DEGREE)
    cell_counts *= (degrees <= MAX_DENSE_TABLE_DEGREE) & (cell_counts <= np.diff(offsets))
    events = NeighbourhoodEvents(
        *(offsets, np.zeros(size, np.uint32), np.empty(size, np.float32), cell_counts),
        *(member_offsets, member_sites, reverse_members, position_offsets),
        *(np.empty(size, np.uint32), np.empty(len(changes.states), bool)),
    )
    _fill_events(events, changes, degrees + 1)
    return events


@kernel
def _fill_events(events: NeighbourhoodEvents, changes: StateChanges, unknown_counts: Ints) -> None:
    cursors, last_times = np.zeros(len(unknown_counts), np.int64), np.zeros(len(unknown_counts))
    for change in changes.order:
        site, time = changes.sites[change], changes.times[change]
        # The index before a site's first change is another site's last, which is to unknown.
        unknown_step = (changes.states[change] == UNKNOWN) - (changes.states[change - 1] == UNKNOWN)
        events.is_observed[change] = (unknown_counts[site] == 0) & (unknown_step == 0)
        for member in range(events.member_offsets[site], events.member_offsets[site + 1]):
            centre = events.member_sites[member]
            start, cursor = events.position_offsets[events.reverse_members[member]], cursors[centre]
            events.positions[start + change - changes.offsets[site]] = cursor
            gap = (time - last_times[centre]) * (unknown_counts[centre] == 0)
            events.gaps[events.offsets[centre] + cursor] = gap
            cursors[centre], last_times[centre] = cursor + 1, time
            unknown_counts[centre] += unknown_step


class SampledPaths(NamedTuple):
    """One draw of the true states. Only ``set_site_states`` changes it."""

    events: NeighbourhoodEvents
    change_offsets: Ints
    states: States


@inner_kernel
def get_positions(events: NeighbourhoodEvents, member: int) -> Indices:
    return events.positions[events.position_offsets[member] : events.position_offsets[member + 1]]


@kernel
def set_site_states(paths: SampledPaths, site: int, new_states: States) -> None:
    """Store the states of ``site``, and update the cells in which they changed."""
    events, rows = paths.events, slice(paths.change_offsets[site], paths.change_offsets[site + 1])
    states, is_observed = paths.states[rows], events.is_observed[rows]
    changed, changed_count = np.empty(len(states) + 1, np.uint32), 0
    for k in range(len(states)):
        changed[np.uint64(changed_count)] = k
        changed_count += (states[k] ^ new_states[k]) & ON
        states[k] = new_states[k]
    for member in range(events.member_offsets[site], events.member_offsets[site + 1]):
        centre, reverse = events.member_sites[member], events.reverse_members[member]
        cells, positions = events.cells[events.offsets[centre] :], get_positions(events, reverse)
        if centre != site and not events.cell_counts[centre]:
            continue
        mask = CENTRE_MASK << reverse - events.member_offsets[centre]
        for k in changed[:changed_count]:
            # The last state is unknown and never changes, so k + 1 is a valid index.
            event, end = positions[k], positions[k + 1]
            if centre == site:
                cells[event] ^= FLIP_MASK * is_observed[k]
                cells[end] ^= FLIP_MASK * is_observed[k + 1]
            while event != end:
                event = np.uint32(event + 1)
                cells[event] ^= mask


@inner_kernel
def sum_slot_weights(paths: SampledPaths, centre: int, weights: NDArray[Any]) -> NDArray[Any]:
    """Return, for each event of ``centre``, the sum of ``weights`` over the slots that are on."""
    events, first_member = paths.events, paths.events.member_offsets[centre]
    sums = np.zeros(events.offsets[centre + 1] - events.offsets[centre] + 1, weights.dtype)
    for slot in range(len(weights)):
        positions, previous = get_positions(events, first_member + slot), 0
        states = paths.states[paths.change_offsets[events.member_sites[first_member + slot]] :]
        for k in range(len(positions)):
            sums[np.uint32(positions[k] + 1)] = weights[slot] * ((states[k] & ON) - previous)
            previous = states[k] & ON
    for event in range(len(sums) - 1):
        sums[event + 1] += sums[event]
    return sums[:-1]


@inner_kernel
def tabulate_events(paths: SampledPaths, centre: int) -> CountTable:
    """Tabulate the configurations that occur while the neighbourhood of ``centre`` is known."""
    events, rows = (
        paths.events,
        slice(paths.events.offsets[centre], paths.events.offsets[centre + 1]),
    )
    cells, gaps, cell_count = events.cells[rows], events.gaps[rows], events.cell_counts[centre]
    dwells, flips = np.zeros(cell_count or len(cells)), np.zeros(cell_count or len(cells), np.int64)
    if cell_count:
        for event in range(len(cells)):
            dwells[cells[event] >> 1] += gaps[event]
            flips[cells[event] >> 1] += cells[event] & FLIP_MASK
        configs = np.arange(cell_count >> 1)
    else:
        masks = np.empty(
            events.member_offsets[centre + 1] - events.member_offsets[centre], np.int64
        )
        for slot in range(len(masks)):
            masks[slot] = 1 << slot
        for event in range(len(cells)):
            dwells[event], flips[event] = gaps[event], cells[event] & FLIP_MASK
        configs = sum_slot_weights(paths, centre, masks)
    counts, size = np.zeros((len(configs), TIED + 1)), 0
    for row in range(len(configs)):
        configs[size], counts[size, DWELL], counts[size, FLIPS] = (
            configs[row],
            dwells[row],
            flips[row],
        )
        size += dwells[row] + flips[row] > 0
    return CountTable(configs[:size], counts[:size])
