"""Draws a bar chart as SVG, for the docs."""

from collections.abc import Mapping
from html import escape

_LABEL_WIDTH, _BAR_WIDTH, _ROW_HEIGHT, _TOP = 210, 380, 30, 44


def bar_chart(title: str, values: Mapping[str, float], highlighted: str) -> str:
    """Return a chart with a bar for each value. Those whose label starts with `highlighted` are coloured."""
    rows = []
    for place, (label, value) in enumerate(values.items()):
        y, width = _TOP + place * _ROW_HEIGHT, value / max(values.values()) * _BAR_WIDTH
        colour = "#2563eb" if label.startswith(highlighted) else "#94a3b8"
        rows += [
            f'<text x="{_LABEL_WIDTH - 10}" y="{y + 15}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="{_LABEL_WIDTH}" y="{y}" width="{width:.0f}" height="20" fill="{colour}"/>',
            f'<text x="{_LABEL_WIDTH + width + 6:.0f}" y="{y + 15}">{value:.0f}</text>',
        ]
    size = f'width="{_LABEL_WIDTH + _BAR_WIDTH + 50}" height="{_TOP + len(values) * _ROW_HEIGHT + 6}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14">',
            '<rect width="100%" height="100%" fill="white"/>',
            f'<text x="12" y="26" font-weight="bold">{escape(title)}</text>',
            *rows,
            "</svg>\n",
        ]
    )
