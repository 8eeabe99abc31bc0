"""Tracks one producer's sequence numbers, to detect lost and duplicate batches."""

from dataclasses import dataclass, field

from streamising.live.tuning import MAX_MISSING_BATCHES


@dataclass
class ProducerSequence:
    highest_number: int
    end_time: float  # the latest report time in the batch with the highest number
    missing_numbers: set[int] = field(default_factory=set)
    site_indices: set[int] = field(default_factory=set)

    def is_duplicate(self, number: int, end_time: float) -> bool:
        """An old ``number`` with a new ``end_time`` is no duplicate: the producer has restarted."""
        was_received = number <= self.highest_number and number not in self.missing_numbers
        return was_received and end_time <= self.end_time

    def record_batch(self, number: int, end_time: float) -> tuple[int, float] | None:
        """Return the number and end time of the batch before a gap, if this batch reveals one."""
        if number in (missing := self.missing_numbers):
            missing.remove(number)
            return (number, end_time) if number + 1 in missing else None
        gap = (self.highest_number, self.end_time) if number != self.highest_number + 1 else None
        if gap:
            oldest = number - MAX_MISSING_BATCHES
            self.missing_numbers = {earlier for earlier in missing if oldest <= earlier < number}
            self.missing_numbers.update(range(max(self.highest_number + 1, oldest), number))
        self.highest_number, self.end_time = number, end_time
        return gap
