"""Finds the images that are the same picture, saved again.

Two images are copies if they agree in every part of the frame, and far better than each agrees
with its crowd: the images that come some way down its list of the most alike. A shared background
cannot pass for a copy, because the crowd shares it too.
"""

import numpy as np

from keras_mixcal.data.digests import row_digests
from keras_mixcal.data.groups.neighbours import nearest_rows
from keras_mixcal.data.groups.pictures import (
    SMALLEST_ALIGNED,
    Comparison,
    Pictures,
    blurred,
    compared,
)
from keras_mixcal.data.groups.search import LookAlikeSearch, components, merged

_SIDE, _COLOUR_SIDE = 32, 8
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_TRIED, _CROWD = 8, 24  # places in a row's list of the most alike
_CHUNK = 64
_MOST_MISFIT, _MOST_MISFIT_IF_PLAIN = 3, 1.4


class ImageSearch(LookAlikeSearch):
    """A search among `thumbnails`."""

    def copies(self, labels: np.ndarray | None = None) -> np.ndarray:
        return copies_among(self.sketches)


def thumbnails(images: np.ndarray) -> np.ndarray:
    """Return a record of about a kilobyte for each image of `(rows, height, width, channels)`."""
    planes = images.transpose(0, 3, 1, 2).astype(np.float32, order="C")
    if images.dtype.kind == "f":
        planes[~np.isfinite(planes)] = 0
    planes = _shrunk(planes, _SIDE)
    low = planes.min(axis=(1, 2, 3), keepdims=True)
    span = planes.max(axis=(1, 2, 3), keepdims=True) - low
    planes = 255 * ((planes - low) / np.where(span > 0, span, 1))
    grey = np.average(planes, axis=1, weights=_LUMA if planes.shape[1] == 3 else None)
    colour = _shrunk(planes, _COLOUR_SIDE)
    fields = [("grey", "u1", grey.shape[1:]), ("colour", "u1", colour.shape[1:])]
    small = np.empty(len(images), [*fields, ("low", "f4"), ("span", "f4")])
    small["grey"], small["colour"] = grey.round(), colour.round()
    small["low"], small["span"] = low.ravel(), span.ravel()
    return small


def copies_among(thumbnails: np.ndarray) -> np.ndarray:
    """Number the rows from 0, so that the copies of a picture share a number."""
    as_bytes = np.ascontiguousarray(thumbnails)[:, None].view(np.uint8)
    _, distinct, equal = np.unique(row_digests(as_bytes), return_index=True, return_inverse=True)
    if len(distinct) < 2:
        return equal
    candidates = _Candidates(thumbnails, distinct)
    ids = candidates.linked(np.arange(len(distinct)), align=False)
    if min(thumbnails["grey"].shape[1:]) >= SMALLEST_ALIGNED:
        ids = candidates.linked(ids, align=True)
    # What a tenth of all pictures show is a backdrop, or the work of a chain of small steps.
    is_giant = np.bincount(ids)[ids] > max(_CROWD, len(ids) / 10)
    ids = np.where(is_giant, len(ids) + np.arange(len(ids)), ids)
    return merged(ids[equal])


class _Candidates:
    """The distinct pictures, each with its crowd, and the pairs that are worth comparing."""

    def __init__(self, thumbnails: np.ndarray, distinct: np.ndarray) -> None:
        self.thumbnails = thumbnails
        self.distinct = distinct
        rows = len(distinct)
        low, span = thumbnails["low"][distinct], thumbnails["span"][distinct]
        self.range = float(np.quantile(low + span, 0.99) - np.quantile(low, 0.01)) or 1.0
        chunks = np.array_split(distinct, 1 + rows // 1024)
        outlines = np.concatenate([_outlines(thumbnails[chunk]) for chunk in chunks])
        count = min(_CROWD, max(rows // 3, 6), rows - 1)
        nearest, apart = nearest_rows(outlines, count, seeds=5)
        self.crowds = nearest[:, -1 - count // 12 :]
        first, place = np.indices((rows, min(_TRIED, count))).reshape(2, -1)
        second = nearest[first, place]
        # The pairs that stand out most from their crowds come first, and so do the very near.
        crowd = np.maximum(np.minimum(apart[first, -1], apart[second, -1]), 0.1)
        order = np.argsort(apart[first, place] / crowd, kind="stable")
        pairs = np.sort([first[order], second[order]], axis=0)
        self.pairs = pairs[:, np.sort(np.unique(pairs[0] * rows + pairs[1], return_index=True)[1])]

    def linked(self, ids: np.ndarray, align: bool) -> np.ndarray:
        """Join the `ids` of copies, in rounds, until a round finds hardly any."""
        rows = len(ids)
        crowd = np.full((2, rows), np.nan)
        step = max(400, rows // 50)
        for start in range(0, self.pairs.shape[1], step):
            pairs = self.pairs[:, start : start + step]
            pairs = pairs[:, ids[pairs[0]] != ids[pairs[1]]]
            if not pairs.size:
                continue
            match = self._compared(pairs[0], pairs[1], align)
            may_be = _may_be_copies(match, align)
            is_sure = _are_surely_copies(match, align, rows)
            new = np.unique(pairs[:, may_be & ~is_sure])
            new = new[np.isnan(crowd[0, new])]
            if len(new):
                members = [self._compared(new, other, align) for other in self.crowds[new].T]
                crowd[:, new] = np.median([(one.misfit, one.scatter) for one in members], axis=0)
            passes = _pass_the_crowd(match, align, *crowd[:, pairs].min(axis=1))
            are_copies = may_be & (is_sure | passes)
            ids = components(rows, *ids[pairs[:, are_copies]])[ids]
            if are_copies.sum() < len(are_copies) / 100:
                break
        return ids

    def _compared(self, first: np.ndarray, second: np.ndarray, align: bool) -> Comparison:
        # Aligning takes a hundred times a thumbnail's memory, which a few images do not justify.
        size = np.clip(128 * len(self.distinct) // self.thumbnails["grey"][0].size, 4, _CHUNK)
        chunks = np.array_split(np.stack([first, second]), 1 + len(first) // size, axis=1)
        parts = [compared(self._pictures(a), self._pictures(b), align) for a, b in chunks]
        return Comparison(*map(np.concatenate, zip(*parts, strict=True)))

    def _pictures(self, rows: np.ndarray) -> Pictures:
        small = self.thumbnails[self.distinct[rows]]
        step, low = small["span"] / self.range / 255, small["low"] / self.range
        colour = small["colour"] * step[:, None, None, None]
        grey = small["grey"] * step[:, None, None] + low[:, None, None]
        return Pictures(grey, colour - colour.mean(axis=1, keepdims=True))


def _may_be_copies(match: Comparison, align: bool) -> np.ndarray:
    """The more of the frame agrees, the more may differ. One odd spot is another object."""
    is_rich, is_busy = match.detail > 0.4, match.busy > 0.6
    most = np.where(is_rich | is_busy, _MOST_MISFIT, _MOST_MISFIT_IF_PLAIN)
    may_be = match.is_plausible & (match.misfit < most) & (match.peak < 15)
    if align:
        # An object that moves over a plain background makes another picture.
        may_be &= is_rich | (is_busy & (match.detail > 0.1))
    return may_be


def _pass_the_crowd(
    match: Comparison, align: bool, crowd_misfit: np.ndarray, crowd_scatter: np.ndarray
) -> np.ndarray:
    """Return the pairs that agree far better than their crowds, or whose crowds are copies too."""
    # Resampling leaves differences of its own, most of all in fine detail.
    share = np.interp(match.detail, [0.75, 0.9], [0.16, 0.2]) if align else 0.13
    is_apart = crowd_misfit > np.maximum(2 * match.misfit, _MOST_MISFIT)
    is_among_copies = (match.misfit < 1.4) & (crowd_misfit < 1.4)
    is_among_copies &= (match.detail > 0.6) & (match.peak < 12)
    return is_among_copies | (is_apart & (match.scatter < share * crowd_scatter))


def _are_surely_copies(match: Comparison, align: bool, rows: int) -> np.ndarray:
    """Return the pairs that need no crowd, which may itself consist of their copies."""
    if rows <= _TRIED and not align:
        return (match.busy > 0.3) & (match.peak < 8) & (match.misfit < 1)
    return (match.detail > 0.96) & (match.peak < 9) & (match.misfit < (2 if align else 1))


def _outlines(small: np.ndarray) -> np.ndarray:
    """Return short unit vectors that change little with light, saving or a slight move."""
    grey = _shrunk(small["grey"].astype(np.float32), 12)
    grey -= 0.7 * blurred(grey, 2.0) + 0.3 * grey.mean(axis=(1, 2), keepdims=True)
    colour = _shrunk(small["colour"].astype(np.float32), 4)
    tint = (colour - colour.mean(axis=1, keepdims=True))[:, :3] / 2
    flat = np.ones(len(small), np.float32)  # a flat picture has no direction of its own
    x = np.column_stack([grey.reshape(len(small), -1), tint.reshape(len(small), -1), flat])
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def _shrunk(planes: np.ndarray, side: int) -> np.ndarray:
    """Average the last two axes down to at most `side` cells each."""
    down, across = (_averaging(size, min(side, size)) for size in planes.shape[-2:])
    return down @ planes @ across.T


def _averaging(size: int, cells: int) -> np.ndarray:
    edges = np.linspace(0, size, cells + 1)[:, None]
    covered = np.diff(np.clip(edges - np.arange(size), 0, 1), axis=0)
    return (covered * cells / size).astype(np.float32)
