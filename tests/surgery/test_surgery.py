"""Heads, cuts and the point of mixing, as the wrappers find them in a user's model."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import keras_mixcal as mixcal
from keras_mixcal import InputError, MixupInferenceTraining, MixupTraining
from keras_mixcal.surgery.cuts import find_mix_point
from keras_mixcal.surgery.graph import trace
from support import mlp, nested_convnet, reloaded, subclassed, to_numpy


def chain(*steps, shape=(4,), dtype=None):
    x = inputs = keras.Input(shape, dtype=dtype)
    for step in steps:
        x = step(x)
    return keras.Model(inputs, x)


def dense(**kwargs):
    return layers.Dense(3, **kwargs)


HEADS = {
    "linear": (lambda: [dense()], True),
    "log-softmax": (lambda: [dense(activation="log_softmax")], True),
    "softmax argument": (lambda: [dense(activation="softmax")], False),
    "softmax layer": (lambda: [dense(), layers.Softmax()], False),
    "softmax op": (lambda: [dense(), ops.softmax], False),
    "activation layer": (lambda: [dense(), layers.Activation("softmax")], False),
    "cast after softmax": (
        lambda: [dense(activation="softmax"), layers.Activation("linear")],
        False,
    ),
    "nested softmax": (lambda: [keras.Sequential([dense(activation="softmax")])], False),
    "sigmoid": (lambda: [layers.Dense(1, activation="sigmoid")], False),
    "relu": (lambda: [dense(activation="relu")], None),
    "lambda": (lambda: [dense(), layers.Lambda(ops.softmax, output_shape=(3,))], None),
}


@pytest.mark.parametrize(("make", "from_logits"), HEADS.values(), ids=HEADS)
def test_the_head_is_read(make, from_logits):
    assert MixupTraining(chain(*make())).from_logits is from_logits


def test_a_model_that_is_no_classifier_is_refused():
    with pytest.raises(InputError, match=r"one output of shape \(batch, classes\)"):
        MixupTraining(chain(dense(), shape=(5, 4)))
    with pytest.raises(InputError, match="not built"):
        MixupTraining(keras.Sequential([dense()]))


def steps_before_the_mix(model, mix_at=None):
    steps = find_mix_point(trace(model), mix_at).before
    return [
        step.path for step in steps if not step.enters_model and isinstance(step.op, keras.Layer)
    ]


def test_mixing_starts_after_leading_augmentation_only():
    augment = keras.Sequential([layers.RandomFlip(name="flip")], name="augment")
    model = chain(
        layers.Rescaling(2.0, name="scale"),
        augment,
        layers.Conv2D(2, 1, name="conv"),
        layers.RandomFlip(name="late_flip"),
        layers.Flatten(),
        dense(),
        shape=(4, 4, 1),
    )
    assert steps_before_the_mix(model) == ["scale", "augment/flip"]
    assert steps_before_the_mix(model, "input") == []
    assert steps_before_the_mix(model, "conv") == ["scale", "augment/flip", "conv"]
    with pytest.raises(InputError, match="no layer named 'typo'"):
        MixupTraining(model, mix_at="typo")


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_mixing_starts_after_an_embedding(dtype):
    model = chain(layers.Embedding(9, 2, name="embed"), layers.Flatten(), dense(), dtype=dtype)
    assert steps_before_the_mix(model) == ["embed"]


def test_ids_are_never_mixed():
    model = chain(layers.Embedding(9, 2, name="embed"), layers.Flatten(), dense(), dtype="int32")
    with pytest.raises(InputError, match="'embed' is int32"):
        MixupTraining(model, mix_at="input")


@pytest.mark.parametrize(
    ("make", "parameters"),
    # The counts of the usual PyTorch CIFAR networks; PreActResNet-18 has its final batch norm.
    [(mixcal.models.resnet18, 11_173_962), (mixcal.models.preact_resnet18, 11_172_170)],
)
def test_the_papers_networks_have_their_size_and_five_cuts(make, parameters):
    network = make((32, 32, 3), 10)
    assert sum(np.prod(weight.shape) for weight in network.trainable_weights) == parameters
    cuts = MixupInferenceTraining(network).cuts
    assert [network.get_layer(cut).output.shape[1] for cut in cuts] == [32, 32, 16, 8, 4]


def test_cuts_are_found_inside_a_nested_resnet50v2():
    backbone = keras.applications.ResNet50V2(
        include_top=False, weights=None, input_shape=(64, 64, 3)
    )
    model = chain(backbone, layers.GlobalAveragePooling2D(), dense(), shape=(64, 64, 3))
    stem = "conv2_block1_preact_relu"  # the first shortcut leaves after it
    names = [stem, "conv2_block2_out", "conv3_block3_out", "conv4_block5_out", "post_relu"]
    assert MixupInferenceTraining(model).cuts == [f"resnet50v2/{name}" for name in names]


def test_cuts_follow_strides_when_the_image_size_is_open():
    convs = [layers.Conv2D(2, 3, strides=s, name=f"c{i}") for i, s in enumerate([1, 1, 1, 2, 1])]
    model = chain(*convs, layers.GlobalAveragePooling2D(), dense(), shape=(None, None, 1))
    assert MixupInferenceTraining(model).cuts == ["c0", "c2", "c4"]


def test_without_resolutions_five_cuts_are_evenly_spaced():
    blocks = [layer for i in range(9) for layer in (dense(), layers.ReLU(name=f"relu{i}"))]
    cuts = MixupInferenceTraining(chain(*blocks, dense())).cuts
    assert cuts == ["relu0", "relu2", "relu4", "relu6", "relu8"]


def test_cuts_by_name_path_or_nested_model():
    model = MixupInferenceTraining(nested_convnet(), cuts=["backbone", "backbone/block", "stem"])
    assert model.cuts == ["backbone/stem", "backbone/block", "backbone/down"]


def test_a_tensor_that_a_shortcut_passes_is_no_cut():
    x = dense(name="trunk")(inputs := keras.Input((4,)))
    model = keras.Model(inputs, dense()(layers.Add(name="sum")([x, dense(name="branch")(x)])))
    with pytest.raises(InputError, match=r"'branch' is not a cut.*Choose from: trunk, sum"):
        MixupInferenceTraining(model, cuts=["branch"])


def test_finding_no_cut_warns_that_this_is_mit_l():
    with pytest.warns(UserWarning, match="MIT-L"):
        assert MixupInferenceTraining(chain(dense())).cuts == []


def test_a_subclassed_model_is_told_what_to_supply():
    with pytest.raises(InputError, match="cuts=None"):
        MixupInferenceTraining(subclassed())
    with pytest.raises(InputError, match="Functional or Sequential"):
        mixcal.LambdaMixupTraining(subclassed())


def test_wrapping_leaves_the_model_able_to_save(tmp_path):
    base, x = mlp("softmax"), np.ones((2, 4), "float32")
    before = to_numpy(base(x))
    MixupInferenceTraining(base)
    mixcal.LambdaMixupTraining(base)
    np.testing.assert_array_equal(to_numpy(reloaded(base, tmp_path)(x)), before)
