"""What the trackers ask the engine to do to state that this package does not own."""

from typing import NamedTuple

from streamising.changepoint.change_test import ChangePoint


class DropEvidence(NamedTuple):
    """Learn about ``sites`` only from their events after ``time``."""

    sites: list[int]
    time: float


class StartRegime(NamedTuple):
    """Estimate the site's field and clock from its flips after ``time``, or from all flips."""

    site: int
    time: float | None


class ResetDetector(NamedTuple):
    sites: list[int]


class ResetEdges(NamedTuple):
    """Restart the tests of the changed pairs, and clear the rejections at ``affected_sites``."""

    change: ChangePoint
    affected_sites: list[int]


class SetFaultNeighbours(NamedTuple):
    """Confirm no new edge among a faulty sensor's ``neighbours``. ``None`` ends the restriction."""

    site: int
    neighbours: list[int] | None


class SuspendSensor(NamedTuple):
    """Exclude the site, and freeze its edges."""

    site: int


class RestoreSensor(NamedTuple):
    site: int


SensorCommand = SetFaultNeighbours | SuspendSensor | RestoreSensor
Command = DropEvidence | StartRegime | ResetDetector | ResetEdges | SensorCommand
