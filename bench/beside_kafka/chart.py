"""The bar chart of how many times better than Kafka's each headline figure is."""

from collections.abc import Sequence
from html import escape

from .output import number

WIDTH = 720
BARS_FROM = 290
BARS_WIDTH = 370
ROW_HEIGHT = 30
TOP = 34
# Both can be read on a light page and on a dark one.
INK = "#7d8590"
BAR = "#2a7fd4"


def draw(bars: Sequence[tuple[str, float]]) -> str:
    unit = BARS_WIDTH / max(1, *(factor for _, factor in bars))
    height = TOP + ROW_HEIGHT * len(bars) + 6
    parts = [
        (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}"'
            f' viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="14"'
            f' fill="{INK}">'
        ),
        '<text x="0" y="18" font-weight="bold">Times better than Kafka</text>',
    ]
    for row, (title, factor) in enumerate(bars):
        y, width = TOP + ROW_HEIGHT * row, factor * unit
        label_x = BARS_FROM + max(width, unit) + 8
        parts += [
            f'<text x="0" y="{y + 16}">{escape(title)}</text>',
            f'<rect x="{BARS_FROM}" y="{y}" width="{width:.1f}" height="22" fill="{BAR}"/>',
            f'<text x="{label_x:.1f}" y="{y + 16}">{number(factor)}</text>',
        ]
    kafka_x = f"{BARS_FROM + unit:.1f}"
    parts += [
        f'<path d="M{kafka_x} {TOP - 10}V{height - 6}" stroke="#e07b00" stroke-width="2"/>',
        f'<text x="{kafka_x}" y="18" text-anchor="middle">Kafka</text>',
        "</svg>\n",
    ]
    return "\n".join(parts)
