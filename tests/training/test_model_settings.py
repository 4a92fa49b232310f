"""What a user sets on a model, before or after wrapping, is honoured, or the user is told."""

import keras
import numpy as np
import pytest
from keras import layers, ops
from scipy import special

import keras_mixcal as mixcal
from keras_mixcal import InputError, LambdaMixupTraining, MixupTraining, NonFiniteLossError
from keras_mixcal.keras_internals import sublayers
from support import WRAPPERS, blobs, logits_loss, mlp, reloaded, to_numpy, twin_of, values_of

X, Y = blobs(12)
SPARSE = "sparse_categorical_crossentropy"
each_wrapper = pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
pytestmark = pytest.mark.filterwarnings("ignore::keras_mixcal.CalibrationWarning")


class Scale(keras.Layer):
    """Its config knows nothing of later changes to `factor`."""

    factor = 1.0

    def build(self, shape):
        self.weight = self.add_weight((), "ones")

    def call(self, x):
        self.add_loss(ops.mean(x * x))
        return x * self.weight * self.factor


def network():
    keras.utils.set_random_seed(1)
    stack = [layers.Dense(4, "tanh", name="inner"), layers.BatchNormalization(name="norm")]
    backbone = keras.Sequential([keras.Input((4,)), *stack], name="backbone")
    x = backbone(layers.Normalization(name="adapted")(inputs := keras.Input((4,))))
    x = layers.Dense(4, "tanh", name="hidden")(Scale(name="scale")(x))
    return keras.Model(inputs, layers.Dense(3, "softmax", name="head")(x))


def find(model, name):
    return next(layer for layer in sublayers(model) if layer.name == name)


def setting(name, attribute, value):
    return lambda model: setattr(find(model, name), attribute, value)


def on_kernel(attribute, value):
    return lambda model: setattr(find(model, "hidden").kernel, attribute, value)


def with_lora(layer):
    layer.enable_lora(2, a_initializer="ones", b_initializer="ones")


def thaw_one(model):
    find(model, "backbone").trainable = False
    find(model, "inner").trainable = True


FOLLOWED = {
    "frozen model": setting("backbone", "trainable", False),
    "thawed in a frozen model": thaw_one,
    "frozen variable": on_kernel("trainable", False),
    "momentum": setting("norm", "momentum", 0.1),
    "own attribute": setting("scale", "factor", 3.0),
    "adapt": lambda model: find(model, "adapted").adapt(3 * X + 1),
}
TOLD = {
    "weights": lambda model: find(model, "hidden").bias.assign(np.ones(4)),
    "regulariser": on_kernel("regularizer", keras.regularizers.L2(1.0)),
    "own activation": setting("hidden", "activation", lambda x: x * x),
    "penalty on probabilities": setting("head", "activity_regularizer", keras.regularizers.L2(1.0)),
    "lora": lambda model: with_lora(find(model, "hidden")),
    "int8": lambda model: find(model, "hidden").quantize("int8"),
}
SETTINGS = FOLLOWED | TOLD


def one_step(model):
    """Return the loss, and what a step leaves alike with and without gates."""
    model.compile(keras.optimizers.SGD(0.1), SPARSE, run_eagerly=True)
    loss = model.train_on_batch(X, Y)
    trained = sum("gate" not in weight.path for weight in model.trainable_weights)
    return [float(loss), trained, *to_numpy(find(model, "norm").moving_mean)]


@pytest.mark.parametrize("name", SETTINGS)
def test_a_setting_acts_as_in_keras_through_wrapping_and_calibration(name):
    """At α = 0 nothing is mixed."""
    change = SETTINGS[name]
    stock, early, shared, copied = (network() for _ in range(4))
    late, late_lambda = MixupTraining(shared, 0.0), LambdaMixupTraining(copied, 0.0)
    for base in (stock, early, shared, copied):
        change(base)
    early_lambda = LambdaMixupTraining(early, 0.0)
    calibrated = mixcal.calibrate(stock, X, Y)
    logits = to_numpy(calibrated.logits_model(X))
    np.testing.assert_allclose(special.softmax(logits, axis=1), to_numpy(stock(X)), atol=1e-5)

    expected = pytest.approx(one_step(stock), abs=1e-4)
    assert one_step(late) == expected
    np.testing.assert_allclose(to_numpy(late(X)), to_numpy(stock(X)), atol=1e-4)
    assert one_step(early_lambda) == expected
    if name in FOLLOWED:
        assert one_step(late_lambda) == expected
    else:
        with pytest.warns(UserWarning, match="'(hidden|head)' changed after the model was wrapped"):
            late_lambda.compile()


@each_wrapper
@pytest.mark.filterwarnings("error:The weights or settings")
def test_freeze_fit_thaw_and_fit_again_with_the_bases_optimiser(wrap):
    base = mlp()
    base.get_layer("hidden1").trainable = False
    base.compile(keras.optimizers.SGD(0.1, momentum=0.5), logits_loss(), run_eagerly=True)
    model = wrap(base)
    moved = []
    for trainable in (False, True):
        base.get_layer("hidden1").trainable = trainable
        before = values_of(model.get_layer("hidden1").weights)
        model.compile()
        model.fit(X, Y, verbose=0)
        moved.append(values_of(model.get_layer("hidden1").weights) != before)
    assert moved == [False, True]
    assert (type(model.optimizer).__name__, model.optimizer.momentum) == ("SGD", 0.5)


def test_freezing_a_gated_layer_later_freezes_its_gate_and_spares_the_wrappers_own_changes():
    model = LambdaMixupTraining(base := mlp())
    model.get_layer("hidden2").trainable = False
    base.get_layer("hidden1").trainable = False
    model.compile()
    assert values_of(model.trainable_weights) == values_of(model.get_layer("head").weights)


@pytest.mark.parametrize(
    "use", [mixcal.export, lambda m: m.predict(X, verbose=0), lambda m: m.get_config()]
)
def test_weights_loaded_into_the_base_of_a_copy_are_named_wherever_it_is_used(use):
    model = LambdaMixupTraining(base := mlp())
    base.set_weights(mlp().get_weights())
    with pytest.warns(UserWarning, match="'hidden1', 'hidden2', 'head' changed"):
        use(model)


@pytest.mark.parametrize("change", [with_lora, lambda layer: layer.quantize("int8")])
def test_a_change_inside_attention_reaches_the_copies(change):
    x = layers.Reshape((2, 2))(inputs := keras.Input((4,)))
    attention = layers.MultiHeadAttention(1, 2)
    base = keras.Model(inputs, layers.Dense(3)(layers.Flatten()(attention(x, x))))
    change(attention.value_dense)
    for copy in (LambdaMixupTraining(base), mixcal.calibrate(base, X, Y).logits_model):
        np.testing.assert_allclose(to_numpy(copy(X)), to_numpy(base(X)), atol=1e-5)


def test_a_quantised_wrapper_is_exported():
    model = LambdaMixupTraining(mlp("softmax"))
    model.get_layer("hidden2").layer.quantize("int8")
    np.testing.assert_allclose(to_numpy(mixcal.export(model)(X)), to_numpy(model(X)), atol=1e-4)


def test_a_copy_that_cannot_be_faithful_is_refused():
    base = network()
    find(base, "scale").factor = ops.array([1.0, -9.0, 9.0, 1.0])
    with pytest.raises(InputError, match="Give Scale a `get_config`"):
        mixcal.calibrate(base, X, Y)
    x = layers.Reshape((1, 4))((tied := layers.Dense(4, name="tied"))(inputs := keras.Input((4,))))
    outputs = layers.Dense(3)(layers.Flatten()(layers.TimeDistributed(tied, name="again")(x)))
    with pytest.raises(InputError, match="'tied' and 'again' hold the same weight"):
        LambdaMixupTraining(keras.Model(inputs, outputs))


def test_a_layer_added_after_wrapping_is_trained_once_the_wrapper_is_compiled_again():
    model = mixcal.PlainTraining(base := mlp())
    model.compile()
    base.add(layers.Dense(3, "softmax"))
    with pytest.raises(InputError, match="Call `compile` again"):
        model.fit(X, Y)
    expected = -np.log(to_numpy(base(X))[np.arange(12), Y]).mean()
    model.compile(run_eagerly=True)
    assert model.fit(X, Y, verbose=0).history["loss"] == pytest.approx([expected], rel=1e-5)


def test_float16_set_after_wrapping_scales_the_loss():
    model = MixupTraining(base := mlp())
    base.get_layer("hidden1").dtype_policy = "mixed_float16"
    model.compile()
    assert isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer)


@each_wrapper
def test_what_a_wrapper_passes_over_is_named(wrap):
    class Penalised(keras.Sequential):
        def compute_loss(self, *args, **kwargs):
            return 2 * super().compute_loss(*args, **kwargs)

    with pytest.warns(UserWarning, match="Penalised has its own compute_loss"):
        wrap(Penalised([keras.Input((4,)), *mlp().layers]))
    model = wrap(base := mlp())
    model.compile()
    base.compile("sgd", logits_loss())
    base.activity_regularizer = keras.regularizers.L2()
    with (
        pytest.warns(UserWarning, match="compiled after its wrapper"),
        pytest.warns(UserWarning, match="is left out of training"),
    ):
        model.fit(X, Y, epochs=0, verbose=0)


def test_a_setting_that_is_fixed_at_wrapping_cannot_be_assigned():
    for wrap in (
        mixcal.MixupInferenceTraining,
        mixcal.ManifoldMixupTraining,
        mixcal.RegMixupTraining,
    ):
        with pytest.raises(AttributeError, match="alpha"):
            wrap(mlp()).alpha = 0.2


@pytest.mark.parametrize("as_dict", [False, True])
def test_a_named_output_takes_its_loss_labels_and_weights_by_name(as_dict):
    stock = mlp("softmax")
    twin = twin_of(stock)
    outputs = {"head": twin.outputs[0]} if as_dict else twin.outputs[0]
    model = MixupTraining(keras.Model(twin.inputs[0], outputs), 0.0)

    def history(model, named):
        model.compile("sgd", named(SPARSE), named(2.0), named(["accuracy"]), run_eagerly=True)
        data = (X, named(Y), named(1.0 + Y))
        return model.fit(*data[:2], sample_weight=data[2], validation_data=data, verbose=0).history

    expected = {
        key: pytest.approx(row, rel=1e-5) for key, row in history(stock, lambda x: x).items()
    }
    assert history(model, lambda x: {"head": x}) == expected
    np.testing.assert_allclose(to_numpy(mixcal.export(model)(X)), to_numpy(stock(X)), atol=1e-5)


def compiled(base):
    optimizer = keras.optimizers.AdamW(
        0.05, 0.5, clipnorm=0.1, use_ema=True, ema_momentum=0.5, gradient_accumulation_steps=2
    )
    optimizer.exclude_from_weight_decay([base.get_layer("head").kernel], ["bias"])
    top_two = keras.metrics.SparseTopKCategoricalAccuracy(2, name="top_two")
    base.compile(optimizer, logits_loss(reduction="sum"), 0.5, [top_two], run_eagerly=True)
    return base


def test_compile_keeps_all_that_the_base_was_compiled_with(tmp_path):
    base = compiled(mlp())
    stock, model = compiled(twin_of(base)), mixcal.PlainTraining(base)
    model.compile()
    assert model.optimizer is base.optimizer
    expected, found = (m.fit(X, Y, 3, shuffle=False, verbose=0).history for m in (stock, model))
    assert sorted(found) == ["accuracy", "ece", "loss", "top_two"]
    assert {key: pytest.approx(found[key], rel=1e-4) for key in expected} == expected
    np.testing.assert_allclose(to_numpy(model(X)), to_numpy(stock(X)), atol=1e-4)
    loaded = reloaded(model, tmp_path)
    assert values_of(loaded.optimizer.variables) == values_of(model.optimizer.variables)


def test_a_shared_loss_scaling_optimiser_keeps_its_state_in_a_file(tmp_path, use_policy):
    use_policy("mixed_float16")
    model = MixupTraining(base := mlp())
    base.compile("adam", logits_loss(), run_eagerly=True)
    model.compile()
    model.train_on_batch(X, Y)
    loaded = reloaded(model, tmp_path)
    assert values_of(loaded.optimizer.variables) == values_of(model.optimizer.variables)


def test_a_copy_gets_its_own_optimiser_with_the_same_exclusions_from_decay():
    model = LambdaMixupTraining(base := compiled(mlp()))
    model.compile()
    assert model.optimizer.get_config() == base.optimizer.get_config()
    weights = model.trainable_weights
    for weight in weights:
        weight.assign(ops.ones(weight.shape))
    for _ in range(2):
        model.optimizer.apply([ops.zeros(weight.shape) for weight in weights], weights)
    hidden, head = model.get_layer("hidden1").layer, model.get_layer("head").layer
    decayed = [to_numpy(weight).max() < 1 for weight in (hidden.kernel, hidden.bias, head.kernel)]
    assert decayed == [True, False, False]
    assert not base.optimizer.built


def test_what_compile_is_given_wins_over_the_bases():
    model, loss = MixupTraining(compiled(mlp())), logits_loss()
    model.compile("sgd", loss, run_eagerly=True)
    assert (type(model.optimizer).__name__, model.loss) == ("SGD", loss)
    expected = float(to_numpy(loss(Y, model(X))))
    assert model.evaluate(X, Y, verbose=0) == pytest.approx(expected)


@each_wrapper
def test_a_wrapper_answers_for_its_network(wrap, capsys):
    stack = [layers.Dense(5), layers.ReLU(name="features"), layers.Dense(3)]
    model = wrap(base := keras.Sequential([keras.Input((4,)), *stack], name="mine"))
    features = keras.Model(model.inputs, [model.get_layer("features").output, model.output])
    found = features([X, np.ones((12, 1))] if model.takes_lambda else [X])
    np.testing.assert_allclose(to_numpy(found[0]), to_numpy(stack[1](stack[0](X))), atol=1e-6)
    np.testing.assert_allclose(to_numpy(found[1]), to_numpy(base(X)), atol=1e-6)
    assert (model.input_shape, model.output_shape) == ((None, 4), (None, 3))
    assert model.get_layer(index=-1).name == stack[-1].name
    assert model.get_layer("mine") is model.network
    with pytest.raises(ValueError, match=r"No such layer: typo.*features"):
        model.get_layer("typo")
    model.summary(line_length=100)
    assert "features" in capsys.readouterr().out


@pytest.mark.parametrize("weight", ["moving_variance", "gamma"])
def test_weights_that_blow_up_behind_a_finite_loss_stop_the_run(weight, tmp_path):
    model = mixcal.PlainTraining(network())
    model.compile(run_eagerly=True)

    def spoil(*_):
        getattr(find(spoiler.model, "norm"), weight).assign(np.full(4, np.inf))

    spoiler = keras.callbacks.LambdaCallback(on_epoch_end=spoil)
    checkpoint = keras.callbacks.ModelCheckpoint(tmp_path / "model.keras")
    callbacks = [spoiler, mixcal.training.NonFiniteLossGuard(), checkpoint]
    with pytest.raises(NonFiniteLossError, match=f"norm/{weight} became NaN or inf.* epoch 1"):
        model.fit(X, Y, callbacks=callbacks, verbose=0)
    assert not list(tmp_path.iterdir())


def test_cropping_warns_of_images_whose_channels_come_first():
    with pytest.warns(UserWarning, match="last axis for the channels"):
        mixcal.layers.RandomCropFlip()(keras.Input((3, 8, 8)))
