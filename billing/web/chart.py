"""Geometry of the daily usage chart. X coordinates are percentages, so that it fits any width."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal

from billing.spend import DailyUsage

TOP_Y, BASELINE_Y = 20, 180
BAR_WIDTH = Decimal("0.7")
LABELED_DAYS = (1, 5, 10, 15, 20, 25, 30)


@dataclass(frozen=True)
class Bar:
    day: date
    value: Decimal
    x: str
    center_x: str
    y: int
    height: int

    @property
    def is_labeled(self) -> bool:
        return self.day.day in LABELED_DAYS


@dataclass(frozen=True)
class Chart:
    bars: list[Bar]
    bar_width: str
    gridlines: list[tuple[int, Decimal]]
    """The y coordinate and value of each horizontal gridline."""

    @property
    def is_empty(self) -> bool:
        return not any(bar.value for bar in self.bars)


def build_chart(days: list[DailyUsage], metric: str) -> Chart:
    values = [Decimal(getattr(day.usage, metric)) for day in days]
    axis_maximum, column_width = _round_up_axis_maximum(max(values)), Decimal(100) / len(days)
    bars = []
    for index, (day, value) in enumerate(zip(days, values, strict=True)):
        height = max(int(value / axis_maximum * (BASELINE_Y - TOP_Y)), 2) if value else 0
        center_x = column_width * index + column_width / 2
        x = center_x - column_width * BAR_WIDTH / 2
        bars.append(
            Bar(day.day, value, f"{x:.2f}%", f"{center_x:.2f}%", BASELINE_Y - height, height)
        )
    gridlines = [
        (TOP_Y, axis_maximum),
        ((TOP_Y + BASELINE_Y) // 2, axis_maximum / 2),
        (BASELINE_Y, Decimal(0)),
    ]
    return Chart(bars, f"{column_width * BAR_WIDTH:.2f}%", gridlines)


def _round_up_axis_maximum(value: Decimal) -> Decimal:
    """Round `value` up to 2, 4, 6, 8 or 10 times a power of ten, so that its half is round too."""
    unit = Decimal(1).scaleb(value.adjusted()) if value else Decimal(1)
    return next(unit * step for step in (2, 4, 6, 8, 10) if unit * step >= value)
