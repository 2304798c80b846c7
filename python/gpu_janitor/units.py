"""Sizes and counts, as people read them."""

from __future__ import annotations

from collections.abc import Iterable

KIB, MIB, GIB = 2**10, 2**20, 2**30
UNKNOWN = "?"


def size(count: int | None) -> str:
    if count is None:
        return UNKNOWN
    if count >= GIB:
        return f"{count / GIB:.1f} GiB"
    if count >= MIB:
        return f"{count / MIB:.0f} MiB"
    if count >= KIB:
        return f"{count / KIB:.0f} KiB"
    return f"{count} B" if count else "0"


def total(counts: Iterable[int | None]) -> int | None:
    """Unknown if any part is."""
    result = 0
    for count in counts:
        if count is None:
            return None
        result += count
    return result


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: list[str], most: int = 4) -> str:
    """Such as "a, b, c, d and 3 more"."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def shortened(text: str, most: int) -> str:
    """Cuts out the middle, since both ends of a command or a path tell the most."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most - most // 2 - 1) :]}"
