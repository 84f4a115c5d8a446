"""The timeline's horizontal axis: real time, with long idle periods compressed."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

AXIS_WIDTH = 1000
MIN_COMPRESSED_SECONDS = 1
MAX_GAP_RATIO = 0.1
"""The maximum width of one compressed gap, relative to the uncompressed time."""
MAX_TOTAL_GAP_RATIO = 0.5
"""The maximum width of all compressed gaps, relative to the uncompressed time."""


class Interval(NamedTuple):
    start: float
    end: float

    @property
    def length(self) -> float:
        return self.end - self.start


@dataclass(frozen=True)
class TimeScale:
    """A piecewise linear, monotonic map from timestamps in seconds to [0, `AXIS_WIDTH`]."""

    timestamps: list[float]
    """The first timestamp, the start and end of each compressed gap, and the last timestamp."""
    coordinates: list[float]

    @property
    def elapsed_seconds(self) -> float:
        return self.timestamps[-1] - self.timestamps[0]

    @property
    def gaps(self) -> list[Interval]:
        """The coordinates of each compressed gap."""
        return list(map(Interval, self.coordinates[1:-1:2], self.coordinates[2::2], strict=True))

    def get_coordinate(self, timestamp: float) -> float:
        index = bisect_right(self.timestamps, timestamp)
        if index == len(self.timestamps):
            return self.coordinates[-1]
        start, end = self.timestamps[index - 1 : index + 1]
        left, right = self.coordinates[index - 1 : index + 1]
        return left + (right - left) * (timestamp - start) / (end - start)


def build_time_scale(busy: Sequence[Interval], waits: Sequence[Interval]) -> TimeScale:
    """Return a scale that covers all intervals, and compresses only time outside `busy` ones."""
    start = min((interval.start for interval in (*busy, *waits)), default=0)
    end = max((interval.end for interval in (*busy, *waits)), default=0)
    gaps = _list_gaps(busy, Interval(start, end))
    busy_seconds = end - start - sum(gap.length for gap in gaps)
    threshold = max(MIN_COMPRESSED_SECONDS, busy_seconds * MAX_GAP_RATIO)
    gaps = [gap for gap in gaps if gap.length > threshold]
    linear_seconds = max(end - start - sum(gap.length for gap in gaps), 0.001)
    gap_width = linear_seconds * min(MAX_GAP_RATIO, MAX_TOTAL_GAP_RATIO / max(len(gaps), 1))

    timestamps, offsets = [start], [0.0]
    for gap in gaps:
        offset = offsets[-1] + gap.start - timestamps[-1]
        timestamps += gap
        offsets += [offset, offset + min(gap_width, gap.length)]
    offsets.append(offsets[-1] + end - timestamps[-1])
    timestamps.append(end)
    return TimeScale(timestamps, [offset / (offsets[-1] or 1) * AXIS_WIDTH for offset in offsets])


def _list_gaps(intervals: Sequence[Interval], bounds: Interval) -> list[Interval]:
    """Return the parts of `bounds` that none of `intervals` covers."""
    gaps, covered_until = [], bounds.start
    for start, end in [*sorted(intervals), (bounds.end, bounds.end)]:
        if start > covered_until:
            gaps.append(Interval(covered_until, start))
        covered_until = max(covered_until, end)
    return gaps
