"""Adapts probabilities to other class shares, and estimates those without labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from keras_mixcal.errors import InputError, some_of


def adapted(probs: Any, weights: ArrayLike, ops: Any = np) -> Any:
    """Apply Bayes' rule. A class's weight is its new share over its old one."""
    scaled = ops.maximum(probs, 1e-30) * ops.array(np.asarray(weights), dtype=probs.dtype)
    return scaled / ops.sum(scaled, axis=1, keepdims=True)


def weights_for(shares: Any, before: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Return the weights for shares or counts, which are given in order or by name."""
    if hasattr(shares, "columns"):  # a DataFrame
        if shares.shape == (len(names), 2):  # the classes beside their shares
            shares = shares.set_index(shares.columns[0])
        shares = shares.squeeze()
    if hasattr(shares, "keys"):
        named = {str(name): share for name, share in shares.items()}
        if odd := named.keys() ^ set(names):
            raise InputError(
                f"`class_shares` and the model differ in {some_of(map(repr, sorted(odd)))}."
            )
        shares = [named[name] for name in names]
    wanted = np.asarray(shares, float)
    are_shares = np.isfinite(wanted).all() and (wanted >= 0).all() and wanted.any()
    if wanted.shape != before.shape or not are_shares:
        raise InputError(
            f"`class_shares` needs a share from 0 up for each of the {len(names)} classes."
        )
    if unseen := [repr(names[k]) for k in np.flatnonzero((before == 0) & (wanted > 0)).tolist()]:
        raise InputError(
            f"No held-out row is of {some_of(unseen)}, so its share cannot be changed."
        )
    return wanted / wanted.sum() / np.where(before > 0, before, 1)


def estimated_shares(probs: np.ndarray, mean_before: np.ndarray, before: np.ndarray) -> np.ndarray:
    """Return the class shares under which unlabelled rows are likeliest, by Saerens et al.'s EM.

    It compares with the mean probabilities of the held-out rows, so that rows like those give their
    shares again even if the model has a bias. Two more rows, in those shares, steady it.
    """
    mean_before = np.maximum(mean_before, 1e-12)
    ratios = np.maximum(probs, 1e-30) / mean_before
    shares = mean_before
    for _ in range(500):
        counts = shares * (ratios.T @ (1 / (ratios @ shares))) + 2 * mean_before
        shares, last = counts / counts.sum(), shares
        if np.abs(shares - last).max() < 1e-6:
            break
    shares = shares / mean_before * before
    return shares / shares.sum()


def held_to_shares(probs: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Weigh the classes so that the rows' mean probabilities come near the shares (Sinkhorn).

    Each may stay a row and half a standard error off, since so few rows differ by chance.
    """
    probs = np.maximum(probs, 1e-30, dtype=float)
    slack = (1 + np.sqrt(len(probs) * shares) / 2) / len(probs)
    wanted = np.clip(probs.mean(axis=0), shares - slack, shares + slack)
    weights = np.ones(len(shares))
    for _ in range(200):
        weights = wanted / (probs.T @ (1 / (probs @ weights)))
        weights /= weights.max()
    return adapted(probs, weights)
