"""Each private part of Keras that we rely on. `LowerIsBetter` is tested with the metrics."""

import keras
import numpy as np
import pytest
from keras import layers, ops

from keras_mixcal import keras_internals
from keras_mixcal.surgery.graph import run_training, trace
from support import mlp, to_numpy, values_of


def test_masks_can_be_read_and_set():
    embedded = layers.Embedding(3, 1, mask_zero=True)(np.array([[1, 0]]))
    mask = keras_internals.get_mask(embedded)
    values = ops.array([[[2.0], [100.0]]])
    keras_internals.set_mask(values, mask)
    assert to_numpy(layers.GlobalAveragePooling1D()(values)).item() == 2


def test_sublayers_reach_every_depth():
    inner = layers.Dense(1)
    outer = keras.Sequential([layers.TimeDistributed(inner)])
    assert {outer, inner} <= set(keras_internals.sublayers(outer))


def test_variable_index_follows_the_build_order():
    variables = [keras.Variable([0.0]), keras.Variable([1.0])]
    optimizer = keras.optimizers.SGD()
    optimizer.build(variables)
    assert [keras_internals.variable_index(optimizer, v) for v in variables[::-1]] == [1, 0]


def test_a_recorded_training_flag_is_treated_as_keras_treats_it():
    inputs = keras.Input((200,))
    held = keras.Sequential([layers.Dropout(0.5)])(layers.Dropout(0.5)(inputs), training=False)
    model, x = keras.Model(inputs, held), np.ones((1, 200), "float32")
    graph = trace(model)
    values = graph.start(x)
    run_training(graph.steps, values, {})
    # Each dropout that acts doubles what it keeps.
    expected = 2 if keras_internals.RECORDED_TRAINING_FLAG_WINS else 4
    assert (
        to_numpy(values[graph.outputs[0]]).max()
        == to_numpy(model(x, training=True)).max()
        == expected
    )


def test_a_nested_model_is_built_before_its_owner_is_constructed():
    class Owner(keras.Layer):
        def __init__(self, model):
            super().__init__()
            self.model, self.model_was_built = model, model.built

        def get_config(self):
            return {"model": self.model}

        @classmethod
        def from_config(cls, config):
            return cls(**keras_internals.deserialize_built(config, None))

    config = keras.saving.serialize_keras_object(Owner(mlp()))
    assert keras.saving.deserialize_keras_object(config, {"Owner": Owner}).model_was_built


def test_the_arguments_of_compile_are_the_objects_given():
    model, loss = mlp(), keras.losses.Hinge()
    assert keras_internals.compile_arguments(model) == {}
    model.compile(loss=loss)
    first = keras_internals.compile_arguments(model)
    assert first["loss"] is loss
    assert keras_internals.compile_arguments(model) is first
    model.compile(loss=loss)
    assert keras_internals.compile_arguments(model) is not first


def test_an_optimiser_knows_its_variables():
    variables, optimizer = [keras.Variable([0.0]), keras.Variable([1.0])], keras.optimizers.SGD()
    optimizer.build(variables)
    assert keras_internals.is_built_for(optimizer, variables)
    assert not keras_internals.is_built_for(optimizer, variables[:1])


def test_a_like_optimiser_keeps_the_schedule_and_the_exclusions_from_decay():
    class Half(keras.optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            return 0.5

        def get_config(self):
            return {}

    variables = [keras.Variable([1.0], name=name) for name in ("listed", "named", "copy", "other")]
    original = keras.optimizers.SGD(Half(), weight_decay=1.0)
    original.exclude_from_weight_decay(variables[:1], ["named"])
    optimizer = keras_internals.optimizer_like(original)
    keras_internals.extend_decay_exclusions(optimizer, [(variables[0], variables[2])])
    optimizer.apply([ops.zeros(1)] * 4, variables)
    assert values_of(variables) == [[1], [1], [1], [0.5]]


@pytest.mark.tensorflow
def test_the_overflow_check_decides_whether_a_step_is_taken():
    variable = keras.Variable([1.0])
    optimizer = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(), initial_scale=4.0)
    keras_internals.revise_overflow_check(optimizer, ops.logical_not)
    optimizer.apply([ops.ones(1)], [variable])
    assert values_of([variable, optimizer.dynamic_scale]) == [[1], 2]
