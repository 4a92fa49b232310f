"""Scenes, on features that are drawn as a class, plus a scene, plus a little of their own."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from keras_mixcal.data.groups import scenes
from keras_mixcal.data.groups.scenes import find_scenes


def drawn(scenes_by_class, size, apart=1.0, seed=0):
    rng = np.random.default_rng(seed)
    class_of_scene = np.repeat(np.arange(len(scenes_by_class)), scenes_by_class)
    scene = np.repeat(np.arange(len(class_of_scene)), size)
    labels = class_of_scene[scene]
    x = apart * rng.normal(size=(len(scenes_by_class), 384))[labels]
    x += rng.normal(size=(len(class_of_scene), 384))[scene] + rng.normal(0, 0.3, (len(scene), 384))
    order = rng.permutation(len(scene))
    return x[order], labels[order], scene[order]


@pytest.mark.parametrize("apart", [0, 1, 1.5], ids=["labels by chance", "hard", "easy"])
def test_the_scenes_are_found_however_far_apart_the_classes_are(apart):
    x, labels, truth = drawn([10, 10, 10], 6, apart)
    found = find_scenes(x, labels)
    assert adjusted_rand_score(truth, found.ids) == 1
    assert found.single_scene_classes == []


@pytest.mark.parametrize("apart", [0, 1, 1.5])
def test_independent_photos_stay_alone(apart):
    x, labels, _ = drawn([100, 100], 1, apart)
    assert len(set(find_scenes(x, labels).ids)) == 200


def test_blocks_that_cut_through_scenes_give_the_same_ones(monkeypatch):
    monkeypatch.setattr(scenes, "_BLOCK", 100)
    x, labels, truth = drawn([20, 20, 20], 8)
    assert adjusted_rand_score(truth, find_scenes(x, labels).ids) > 0.97


@pytest.mark.parametrize(("others", "is_whole"), [(15, True), (4, False)])
def test_a_class_of_one_scene_is_named_and_stays_whole_unless_it_is_a_large_share(others, is_whole):
    x, labels, _ = drawn([others, 1, others], 10)
    found = find_scenes(x, labels)
    assert found.single_scene_classes == [1]
    largest = np.bincount(found.ids[labels == 1]).max()
    assert largest == 10 if is_whole else largest <= 5


def test_classes_that_are_each_one_burst_are_all_named():
    x, labels, _ = drawn([1, 1, 1], 12)
    assert find_scenes(x, labels).single_scene_classes == [0, 1, 2]


@pytest.mark.parametrize("labels", [[0, 1], [0, 0, 0], [0, 0, 1, 1]])
def test_tiny_and_constant_features_give_a_number_for_each_row(labels):
    assert len(find_scenes(np.ones((len(labels), 3)), np.array(labels)).ids) == len(labels)
