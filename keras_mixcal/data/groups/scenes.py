"""Finds photos of one scene, by the features that a pretrained network gives them."""

import math
from typing import NamedTuple

import numpy as np
import scipy

from keras_mixcal.data.groups.neighbours import blocks_of_neighbours

_OF_OTHER_CLASSES = 40  # the percentile of the distance to the nearest photo of another class
_OF_OWN_CLASS = 80  # the percentile of the distances in a class that stands for another scene
_WHOLE_CLASS = 0.9
_GIVEN_UP = 0.05  # of the photos: half of what sets of 90% may miss
_ONE_SPOT = 0.2  # the cosine distance within which DINOv2 puts the photos of one spot
_SAMPLED, _CHUNK = 2000, 100
_BLOCK, _PASSES = 2500, 3


class Scenes(NamedTuple):
    """A number for each photo's scene, and the ids of the classes that show only one."""

    ids: np.ndarray
    single_scene_classes: list[int]


def find_scenes(features: np.ndarray, labels: np.ndarray) -> Scenes:
    """Link photos by average linkage on the cosine of their standardised features.

    The labels only say where to stop. Photos of one scene are nearer than photos of two classes
    usually get, and at most half as far apart as unlike photos of one class. Without the second
    limit, classes that are easy to tell apart would each become one scene.

    No head can learn a class of one scene while that scene is held out, so its photos count as
    wrong. Where that would take over the figures, the scene is cut into smaller parts.
    """
    sample = np.random.default_rng(0).permutation(len(labels))[:_SAMPLED]
    x = _unit_length(_standardised(features))
    within, _ = _distances_by_class(x[sample], labels[sample])
    if not within:
        return Scenes(np.arange(len(x)), [])
    unlike = np.percentile(np.concatenate(list(within.values())), _OF_OWN_CLASS)
    reach = min(np.percentile(_to_other_classes(x, labels, sample), _OF_OTHER_CLASSES), unlike / 2)
    ids = _linked(x, reach)
    single = _classes_at_one_spot(features[sample], labels[sample])
    classes, counts = np.unique(labels, return_counts=True)
    given_up = 0
    for label in classes[np.argsort(counts, kind="stable")].tolist():
        scenes, sizes = np.unique(ids[labels == label], return_counts=True)
        if sizes.max() >= _WHOLE_CLASS * sizes.sum():
            single.add(label)
            given_up += sizes.sum()
            if given_up > _GIVEN_UP * len(labels):
                rows = ids == scenes[sizes.argmax()]
                ids[rows] = ids.max() + 1 + _in_smaller_parts(x[rows], reach)
    return Scenes(np.unique(ids, return_inverse=True)[1], sorted(single))


def _standardised(features: np.ndarray) -> np.ndarray:
    x = np.nan_to_num(features.astype(np.float32), copy=False, posinf=0, neginf=0)
    x -= x.mean(axis=0)
    spread = x.std(axis=0)
    return x / np.maximum(spread, 1e-6 * spread.max() + 1e-30)


def _unit_length(x: np.ndarray) -> np.ndarray:
    return x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-30)


def _to_other_classes(x: np.ndarray, labels: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """Return the distance from each sampled photo to the nearest photo of another class."""
    nearest = [
        np.where(labels[rows, None] != labels, x[rows] @ x.T, -1).max(axis=1)
        for rows in np.array_split(sample, math.ceil(len(sample) / _CHUNK))
    ]
    return 1 - np.concatenate(nearest)


def _distances_by_class(x: np.ndarray, labels: np.ndarray) -> tuple[dict[int, np.ndarray], float]:
    """Return the distances within each class, and the median distance between classes."""
    distances = 1 - x @ x.T
    within = {}
    for label in np.unique(labels).tolist():
        if len(rows := np.flatnonzero(labels == label)) > 1:
            within[label] = distances[np.ix_(rows, rows)][np.triu_indices(len(rows), 1)]
    between = distances[labels[:, None] != labels]
    return within, float(np.median(between)) if between.size else 0.0


def _classes_at_one_spot(features: np.ndarray, labels: np.ndarray) -> set[int]:
    """Find the classes whose photos are all very near, in the features as they are.

    Where every class is one burst, no class shows how far apart two scenes would be.
    """
    within, between = _distances_by_class(_unit_length(features), labels)
    limit = min(_ONE_SPOT, 2 * _ONE_SPOT * between)
    return {k for k, apart in within.items() if np.percentile(apart, _OF_OWN_CLASS) < limit}


def _linked(x: np.ndarray, reach: float) -> np.ndarray:
    """Cluster each block of neighbours, and then the clusters that the blocks' borders cut.

    The mean cosine between two clusters is the product of their means.
    """
    ids = np.arange(len(x))
    means = x
    for seed in range(_PASSES if len(x) > _BLOCK else 1):
        if seed:
            members = scipy.sparse.csr_array((1 / np.bincount(ids)[ids], (ids, np.arange(len(x)))))
            means = members.astype(np.float32) @ x
        joined = np.empty(len(means), int)
        count = 0
        for rows in blocks_of_neighbours(means, _BLOCK, seed):
            joined[rows] = count + _clusters(means[rows], reach)
            count = joined[rows].max() + 1
        ids = joined[ids]
    return ids


def _clusters(x: np.ndarray, reach: float) -> np.ndarray:
    if len(x) < 2:
        return np.zeros(len(x), int)
    distances = scipy.spatial.distance.squareform(np.maximum(1 - x @ x.T, 0), checks=False)
    tree = scipy.cluster.hierarchy.linkage(distances, "average")
    return scipy.cluster.hierarchy.fcluster(tree, reach, "distance") - 1


def _in_smaller_parts(x: np.ndarray, reach: float) -> np.ndarray:
    """Shorten the reach until no part holds more than half of the photos, but for equal ones."""
    ids = np.zeros(len(x), int)
    while np.bincount(ids).max() > max(len(x) / 2, 1) and reach > 1e-4:
        reach *= 0.8
        ids = _linked(x, reach)
    return ids
