"""The parts that every answer is made of. Each draws itself as text and as HTML.

The HTML sets no colour for text or background, so it follows the notebook's theme. All text is escaped
here, since command lines and dictionary keys can hold anything.
"""

from __future__ import annotations

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

BAR_COLUMNS = 40
CHART_POINTS = 300
TRACK = "rgba(128,128,128,.18)"


class Ink(NamedTuple):
    colour: str
    character: str


# Mid-tones, which stand out on white and on black.
BLUE, PALE_BLUE = Ink("#2f7ed8", "█"), Ink("#8ab8ea", "▓")
GREY, ORANGE, PURPLE = Ink("#8c8c8c", "▒"), Ink("#e8710a", "!"), Ink("#a678c8", "?")


class Part(Protocol):
    def text(self) -> str: ...

    def html(self) -> str: ...


class Drawn:
    """An answer that shows itself, in a notebook and on a terminal."""

    def parts(self) -> list[Part]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n".join(part.text() for part in self.parts()).strip("\n")

    def _repr_pretty_(self, printer: Any, _is_cycle: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str:
        body = "".join(part.html() for part in self.parts())
        # The classes keep Jupyter from reading the dollar signs of a command line as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore" style="max-width:60em">{body}</div>'


def _marked_up(text: str) -> str:
    return re.sub("`([^`]+)`", r"<code>\1</code>", html.escape(text))


@dataclass
class Heading:
    words: str

    def text(self) -> str:
        return f"\n{self.words}"

    def html(self) -> str:
        return f'<div style="font-weight:600;margin:.6em 0 .3em">{_marked_up(self.words)}</div>'


@dataclass
class Sentence:
    """What stands in backticks is code."""

    words: str

    def text(self) -> str:
        return self.words

    def html(self) -> str:
        return f'<div style="margin:.3em 0">{_marked_up(self.words)}</div>'


@dataclass
class Table:
    """The first column has sizes, and is aligned to the right."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def text(self) -> str:
        lines = [[cell.replace("`", "") for cell in row] for row in self.rows]
        lines = [[it.upper() for it in self.header], *lines] if self.header else lines
        widths = [max(map(len, column)) for column in zip(*lines)]
        padded = ([row[0].rjust(widths[0]), *map(str.ljust, row[1:], widths[1:])] for row in lines)
        return "\n".join(f"  {'  '.join(row)}".rstrip() for row in padded)

    def html(self) -> str:
        def line(tag: str, row: Sequence[str]) -> str:
            styles = ["right;white-space:nowrap", *["left"] * len(row)]
            cells = (
                f'<{tag} style="padding:.2em .7em;text-align:{style}">{_marked_up(cell)}</{tag}>'
                for style, cell in zip(styles, row)
            )
            return f"<tr>{''.join(cells)}</tr>"

        head = f"<thead>{line('th', self.header)}</thead>" if self.header else ""
        body = "".join(line("td", row) for row in self.rows)
        style = "border-collapse:collapse;table-layout:auto;margin:.3em 0;color:inherit"
        return f'<table style="{style}">{head}<tbody>{body}</tbody></table>'


class Segment(NamedTuple):
    label: str
    bytes: int | None
    ink: Ink


@dataclass
class Bar:
    """With a legend. If the whole is unknown there is only the legend, since an empty bar would say "free"."""

    whole: int | None
    segments: Sequence[Segment]

    def text(self) -> str:
        legend = "   ".join(f"{it.ink.character} {it.label}" for it in self.segments)
        if not self.whole:
            return f"  {legend}"
        bar, so_far = "", 0
        for it in self.segments:
            so_far += it.bytes or 0
            bar = bar.ljust(round(BAR_COLUMNS * so_far / self.whole), it.ink.character)
        return f"  [{bar[:BAR_COLUMNS].ljust(BAR_COLUMNS, '·')}]\n  {legend}"

    def html(self) -> str:
        legend = "".join(
            f'<span style="margin-right:1.4em;display:inline-block"><span style="color:{it.ink.colour}">■</span> '
            f"{html.escape(it.label)}</span>"
            for it in self.segments
        )
        if not self.whole:
            return f"<div>{legend}</div>"
        fills = "".join(
            f'<div style="width:{100 * it.bytes / self.whole:.2f}%;background:{it.ink.colour}"></div>'
            for it in self.segments
            if it.bytes
        )
        style = f"display:flex;height:14px;border-radius:3px;overflow:hidden;background:{TRACK}"
        return f'<div style="{style}">{fills}</div><div style="margin:.3em 0">{legend}</div>'


@dataclass
class Chart:
    """Memory over time, oldest first. An unknown sample leaves a gap."""

    whole: int
    lines: Sequence[tuple[str, Ink, Sequence[int | None]]]

    def text(self) -> str:
        def spark(value: int | None) -> str:
            return "?" if value is None else "▁▂▃▄▅▆▇█"[min(7, 8 * value // self.whole)]

        return "\n".join(
            f"  {''.join(map(spark, _peaks(values, BAR_COLUMNS)))}  {label}"
            for label, _, values in self.lines
        )

    def html(self) -> str:
        paths = "".join(
            f'<path d="{self._path(_peaks(values, CHART_POINTS))}" fill="none" stroke="{ink.colour}" '
            'stroke-width="2" vector-effect="non-scaling-stroke"/>'
            for _, ink, values in self.lines
        )
        style = f"display:block;width:100%;height:64px;border-radius:3px;background:{TRACK}"
        legend = Bar(None, [Segment(label, None, ink) for label, ink, _ in self.lines]).html()
        return f'<svg viewBox="0 -3 100 106" preserveAspectRatio="none" style="{style}">{paths}</svg>{legend}'

    def _path(self, values: list[int | None]) -> str:
        steps, width = [], 100 / len(values)
        for number, (before, value) in enumerate(zip([None, *values], values)):
            if value is not None:
                start = f"{number * width:.1f} {100 - 100 * value / self.whole:.1f}"
                steps.append(f"{'M' if before is None else 'L'}{start}h{width:.1f}")
        return "".join(steps)


def _peaks(values: Sequence[int | None], most: int) -> list[int | None]:
    """Thins the samples out, and keeps the peaks, which are what runs out of memory."""
    step = -(-len(values) // most)
    runs = (values[start : start + step] for start in range(0, len(values), step))
    return [max((it for it in run if it is not None), default=None) for run in runs]
