"""Formatting of labels, lists and counts in messages and summaries."""

from collections.abc import Sequence


def format_label(name: object) -> str:
    """Return a user's label on one line, with at most 40 characters."""
    return " ".join(str(name).split())[:40]


def format_list(names: Sequence[object], max_count: int = 8) -> str:
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(map(format_label, names[:max_count])) + suffix


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_column(names: Sequence[str] | None, index: int) -> str:
    return f"column {(names and format_label(names[index])) or index + 1}"


def format_skipped(noun: str, items: Sequence[object]) -> list[str]:
    """Return a note such as ``skipped lines 1, 2``, or no note if ``items`` is empty."""
    return [f"skipped {noun}{'s' * (len(items) > 1)} {format_list(items)}"] if items else []
