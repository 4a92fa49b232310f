"""Tells from its cells what a table's column holds."""

from collections.abc import Sequence


def is_id(heading: str, cells: Sequence[str]) -> bool:
    """Whether a column only names or numbers the rows."""
    return (heading.casefold().endswith("id") or not heading) and len(set(cells)) == len(cells)


def is_free_text(cells: Sequence[str]) -> bool:
    """Whether a column holds sentences that seldom repeat."""
    return len({cell for cell in cells if cell.count(" ") > 1}) > len(cells) / 3
