"""Converts between the state of the trigger, silence and chatter tests and its durable schema."""

from streamising.engine.state import EngineState
from streamising.monitoring.trials import TriggerKey, Window
from streamising.monitoring.trigger_tracker import TriggerRegime
from streamising.persistence import schema


def dump_monitoring(state: EngineState) -> schema.Monitoring:
    chatter = state.faults.chatter
    return schema.Monitoring(
        state.silences.start_times,
        state.silences.past_periods,
        {key: (r.start_time, r.window, r.ranges) for key, r in state.trigger_regimes.items()},
        {site: (time, chatter.rates[site]) for site, time in chatter.start_times.items()},
        chatter.past_periods,
    )


def load_monitoring(stored: schema.Engine, state: EngineState) -> None:
    """Fill in the empty tables of ``state``. Older checkpoints record silences only as faults."""
    if not stored.monitoring:
        for site, fault in stored.faults.items():
            if fault.kind == "stuck":
                state.silences.start_times[site] = fault.start_time
        return
    state.silences.start_times.update(stored.monitoring.silence_starts)
    state.silences.past_periods.update(stored.monitoring.past_silences)
    chatter = state.faults.chatter
    chatter.past_periods.update(stored.monitoring.past_chatter)
    for site, (start_time, rate) in stored.monitoring.chatter.items():
        chatter.start_times[site], chatter.rates[site] = start_time, rate
    for key, (start_time, window, ranges) in stored.monitoring.trigger_regimes.items():
        state.trigger_regimes[TriggerKey(*key)] = TriggerRegime(start_time, Window(*window), ranges)
