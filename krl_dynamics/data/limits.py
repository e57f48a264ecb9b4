"""The largest input that the reader takes. Past these it refuses before it allocates."""

from krl_dynamics.base.errors import DataError

MAX_BYTES = 1_000_000_000  # Of a file, and of what a compressed one unpacks to.
MAX_CELLS = 100_000_000
MAX_COLUMNS = 20_000


def check_bytes(size: int) -> None:
    """Refuse a file that holds, or unpacks to, too much."""
    if size > MAX_BYTES:
        raise DataError(f"It holds {size:,} bytes; the limit is {MAX_BYTES:,}. Split it, or save only what you need.")


def check_shape(rows: int, columns: int) -> None:
    """Refuse a table that is too large."""
    if columns > MAX_COLUMNS:
        raise DataError(
            f"It has {columns:,} columns; the limit is {MAX_COLUMNS:,}. Save it with a row for each sample."
        )
    if rows * columns > MAX_CELLS:
        raise DataError(f"It has {rows * columns:,} cells; the limit is {MAX_CELLS:,}. Save only what you need.")
