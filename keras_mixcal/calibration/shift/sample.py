"""Keeps a random sample of a stream's rows, in bounded memory."""

import numpy as np


class Sample:
    """A sample of `size` rows, which holds at most twice as many at a time."""

    def __init__(self, size: int) -> None:
        self.seen = 0
        self._size = size
        self._rng = np.random.default_rng(0)
        self._parts: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self._held = 0

    def add(self, rows: np.ndarray) -> None:
        """Offer the next rows."""
        places = self.seen + np.arange(len(rows))
        self._parts.append((self._rng.random(len(rows)), places, rows.copy()))
        self.seen += len(rows)
        self._held += len(rows)
        if self._held > 2 * self._size:
            self.taken()

    def taken(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the sample's places in the stream, rising, and its rows."""
        lots, places, rows = map(np.concatenate, zip(*self._parts, strict=True))
        drawn = np.sort(np.argsort(lots)[: self._size])
        self._parts = [(lots[drawn], places[drawn], rows[drawn])]
        self._held = len(drawn)
        return places[drawn], rows[drawn]
