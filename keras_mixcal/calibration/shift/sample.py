"""Keeps a random sample of a stream's rows, in bounded memory."""

import numpy as np


class Sample:
    """Holds at most twice `size` rows at a time."""

    def __init__(self, size: int) -> None:
        self._size, self._rng, self.seen = size, np.random.default_rng(0), 0
        self._parts: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self._held = 0

    def add(self, rows: np.ndarray) -> None:
        """Offer the next rows."""
        places = self.seen + np.arange(len(rows))
        self._parts.append((self._rng.random(len(rows)), places, rows.copy()))
        self.seen, self._held = self.seen + len(rows), self._held + len(rows)
        if self._held > 2 * self._size:
            self.taken()

    def taken(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the sample's places in the stream, rising, and its rows."""
        lots, places, rows = map(np.concatenate, zip(*self._parts, strict=True))
        kept = np.sort(np.argsort(lots)[: self._size])
        self._parts, self._held = [(lots[kept], places[kept], rows[kept])], len(kept)
        return places[kept], rows[kept]
