"""Taking a quick, even sample of an array."""

import numpy as np


def at_most(rows: np.ndarray, count: int) -> np.ndarray:
    """Return a view of no more than this many rows, at even steps."""
    return rows[:: len(rows) // count + 1]
