"""A benchmark case and its result."""

from dataclasses import dataclass


class CaseSkipped(Exception):
    """The case cannot run on this machine. The message states the reason."""


class Case:
    """A call that returns a ``Result``, executed in a new process and an empty directory.

    An argument with a ``build`` method is a recipe: ``function`` receives the built value.
    """

    def __init__(self, function, *arguments, timeout=300, **settings):
        self.function, self.arguments, self.settings = function, arguments, settings
        self.timeout = timeout


@dataclass
class Result:
    site_count: int | None = None
    report_count: int | None = None
    seconds: float | None = None
    peak_megabytes: float | None = None
    longest_pause: float | None = None
    false_count: int | None = None
    missed_count: int | None = None
    notes: str = ""
    has_failed: bool = False

    @property
    def rate(self):
        return self.report_count / self.seconds if self.report_count and self.seconds else None

    def record_pause(self, seconds):
        self.longest_pause = max(self.longest_pause or 0.0, seconds)

    def score(self, detected, expected):
        """Count the false and the missed items, given two sets of edges or of arrows."""
        self.false_count, self.missed_count = len(detected - expected), len(expected - detected)


def format_accuracy(detected, expected):
    correct_count = len(detected & expected)
    precision, recall = correct_count / max(len(detected), 1), correct_count / len(expected)
    f1 = 2 * correct_count / (len(detected) + len(expected))
    return f"precision {precision:.2f}, recall {recall:.2f}, F1 {f1:.2f}"
