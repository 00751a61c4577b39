"""Draws score against cost, as one SVG that needs no other file."""

import math
from decimal import Decimal
from itertools import cycle
from xml.etree.ElementTree import Element, SubElement, tostring

from rich.cells import cell_len

from app.adapters.text import one_line
from app.evals.report import EvalReport

_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 660, 60, 380
"""The edges of the plot, in pixels."""
_LEGEND_TOP, _LEGEND_ROW, _CHARACTER = 455, 26, 7.5
_COLOURS = ("#0072b2", "#d55e00", "#007a5a", "#a8508a", "#8a6d00", "#444444")
"""After Okabe and Ito, and dark enough for a white digit. The digit tells points apart without colour."""


def chart(report: EvalReport) -> str:
    """Tokens stand in for cost unless every contender has a price."""
    is_priced = all(each.cost is not None for each in report.contenders) and any(c.cost for c in report.contenders)
    measure = "cost" if is_priced else "tokens"
    spent = [(each.cost or 0) if is_priced else each.tokens for each in report.contenders]
    step = _round_step((max(spent) or 5) / 5)
    steps = math.floor(max(spent) / float(step)) + 1
    labels = []
    for each, amount in zip(report.contenders, spent, strict=True):
        score = f"{each.score.mean:.3f} ({each.score.low:.3f} to {each.score.high:.3f})" if each.score else "none"
        labels.append(f"{each.name}: score {score}, {measure} {amount:,.{6 if is_priced else 0}f}")

    width = max(_RIGHT + 40, _LEFT + 40 + round(_CHARACTER * max(map(cell_len, labels))))
    height, title = _LEGEND_TOP + _LEGEND_ROW * len(labels), f"Score against {measure}"
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {width} {height}", role="img")
    svg.attrib |= {"width": str(width), "height": str(height), "font-family": "sans-serif", "font-size": "13"}
    _add(svg, "title", title)
    _add(svg, "rect", width=width, height=height, fill="white")
    _add(svg, "text", title, x=_LEFT, y=26, font_size=17, font_weight="bold")
    about = f"Cases: {report.cases}. Scorer: {report.scorer}. Bars are {report.confidence * 100:g}% intervals."
    _add(svg, "text", about, x=_LEFT, y=45, fill="#555")
    _draw_axes(svg, f"{measure.capitalize()} for one run", step, steps)

    for place, (each, amount, label, colour) in enumerate(zip(report.contenders, spent, labels, cycle(_COLOURS))):
        if each.score:
            x, low, high = _x(amount / float(step * steps)), _y(each.score.low), _y(each.score.high)
            _add(svg, "path", d=f"M{x - 6} {low}h12m-6 0V{high}m-6 0h12", stroke=colour, stroke_width=2, fill="none")
            _draw_point(svg, x, _y(each.score.mean), place + 1, colour)
        _draw_point(svg, _LEFT + 10, y := _LEGEND_TOP + _LEGEND_ROW * place, place + 1, colour)
        _add(svg, "text", label, x=_LEFT + 28, y=y + 4)
    return tostring(svg, encoding="unicode") + "\n"


def _draw_axes(svg: Element, name: str, step: Decimal, steps: int) -> None:
    for score in (0, 0.25, 0.5, 0.75, 1):
        _add(svg, "path", d=f"M{_LEFT} {_y(score)}H{_RIGHT}", stroke="#ddd" if score else "#555")
        _add(svg, "text", f"{score:.2f}", x=_LEFT - 12, y=_y(score) + 4, text_anchor="end")
    for tick in range(steps + 1):
        _add(svg, "path", d=f"M{_x(tick / steps)} {_TOP}V{_BOTTOM}", stroke="#ddd" if tick else "#555")
        _add(svg, "text", f"{(step * tick).normalize():,f}", x=_x(tick / steps), y=_BOTTOM + 25, text_anchor="middle")
    _add(svg, "text", name, x=_x(0.5), y=_BOTTOM + 47, text_anchor="middle")
    _add(svg, "text", "Score", transform=f"translate(18 {_y(0.5)}) rotate(-90)", text_anchor="middle")


def _draw_point(svg: Element, x: int, y: int, number: int, colour: str) -> None:
    _add(svg, "circle", cx=x, cy=y, r=10, fill=colour, stroke="white")
    _add(svg, "text", str(number), x=x, y=y + 4, fill="white", font_size=12, font_weight="bold", text_anchor="middle")


def _add(svg: Element, tag: str, text: str = "", **attributes: object) -> None:
    element = SubElement(svg, tag, {name.replace("_", "-"): str(value) for name, value in attributes.items()})
    element.text = "".join(filter(str.isprintable, one_line(text)))  # XML cannot hold every character.


def _round_step(least: float) -> Decimal:
    """Return the next 1, 2 or 5 times a power of ten."""
    power = Decimal(10) ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10) if float(power * factor) >= least)


def _x(share: float) -> int:
    return round(_LEFT + share * (_RIGHT - _LEFT))


def _y(score: float) -> int:
    return round(_BOTTOM - score * (_BOTTOM - _TOP))
