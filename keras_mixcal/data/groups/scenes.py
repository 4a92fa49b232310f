"""Finds photos of one scene, by the features that a pretrained network gives them."""

import numpy as np
import scipy

from keras_mixcal.data.groups.neighbours import blocks_of_neighbours

_PERCENTILE = 60
_BLOCK = 2000


def scenes_of(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return a number for each photo, which the photos of one scene share."""
    if len(np.unique(labels)) < 2:
        return np.arange(len(labels))
    x = (features - features.mean(axis=0)) / np.maximum(features.std(axis=0), 1e-12)
    x = (x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-12)).astype(np.float32)
    sample = np.random.default_rng(0).permutation(len(x))[:500]
    others = np.where(labels[sample, None] != labels, x[sample] @ x.T, -1)
    least, ids = np.percentile(others.max(axis=1), _PERCENTILE), np.zeros(len(x), int)
    for rows in blocks_of_neighbours(x, _BLOCK, 0):
        tree = scipy.cluster.hierarchy.linkage(x[rows], "average", "cosine")
        ids[rows] = ids.max() + scipy.cluster.hierarchy.fcluster(tree, 1 - least, "distance")
    return ids
