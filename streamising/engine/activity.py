"""Builds an ``Activity`` from the event log and the timeline."""

import time

from streamising.eventlog.log import EventLog
from streamising.ingest.timeline import Timeline
from streamising.results.activity import Activity


def build_activity(log: EventLog, timeline: Timeline) -> Activity:
    lag = None
    if timeline.is_wall_clock and timeline.kind != "datetimes without a zone":
        lag = time.time() - timeline.to_user_seconds(timeline.now)
    return Activity(log.states.copy(), lag)
