"""Plain columns that are never cut or wrapped, so that they can be searched and piped."""

from collections.abc import Iterable, Sequence


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Whole numbers are grouped in thousands and set to the right."""
    body = [list(row) for row in rows]
    columns = []
    for title, *cells in zip(header, *body, strict=True):
        texts = [str(title), *(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in cells)]
        justify = str.rjust if cells and isinstance(cells[0], int) else str.ljust
        width = max(map(len, texts))
        columns.append([justify(text, width) for text in texts])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))
