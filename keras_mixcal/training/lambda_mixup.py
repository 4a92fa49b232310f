from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_mixcal.keras_internals import sublayers
from keras_mixcal.layers import ConstantLambda, LambdaGate
from keras_mixcal.surgery.conditioning import condition_on_lambda, is_conditioned
from keras_mixcal.surgery.copying import fresh_inputs
from keras_mixcal.surgery.following import Follower
from keras_mixcal.surgery.graph import has_graph, in_structure
from keras_mixcal.tensor_types import Nested, Tensor
from keras_mixcal.training.compile_checks import warn_of_own_steps
from keras_mixcal.training.mixup import MixupTraining
from keras_mixcal.training.wrapped_network import require_model


@keras.saving.register_keras_serializable(package="keras_mixcal")
class LambdaMixupTraining(MixupTraining):
    """Trains a copy of a classifier that is told how much each row was mixed.

    Each trainable dense and convolution layer becomes layer(x) · sigmoid(w_g·λ + b_g) + w_s·λ. The
    copy starts as the same function as `base`, is trained with the mixup loss, and predicts at
    λ = 1, where nothing is mixed. That lessens the under-confidence that plain mixup leaves.

    λ lies in [0.5, 1] and is drawn for each row. With one λ a batch, batch norm would cancel the
    conditioning.

    The copy follows later changes to the base's `trainable`, to plain attributes such as batch
    norm's momentum, and to adapted statistics. Any other change to the base gives a warning.

    Args:
        base: A Functional or Sequential classifier, which stays untouched. The copy is
            `self.network`, and its input is `[x, lam]`. A network that has `ConcatSquash` layers
            and this input already is trained as it is.
        alpha: λ is drawn from Beta(α, α) and folded. The default, 1, is the paper's uniform λ.
        feed_lambda: `False` gives the paper's 1-mixup: the same network, always told λ = 1.
        **kwargs: `mixer`, `mix_at`, `from_logits` and `seed`, as for `MixupTraining`.

    Examples:
        >>> hidden = keras.layers.Dense(8, activation="relu", trainable=False, name="frozen")
        >>> base = keras.Sequential([keras.Input((4,)), hidden, keras.layers.Dense(3, name="head")])
        >>> model = mixcal.LambdaMixupTraining(base)
        >>> model.conditioned_layers, model.unconditioned_layers
        (['head'], ['frozen'])

    References:
        Hu, Han and Guo, "Interpolation-aware models for train-test consistency in Mixup".
    """

    takes_lambda = True

    def __init__(
        self,
        base: keras.Model,
        alpha: float | None = None,
        *,
        feed_lambda: bool = True,
        mix_at: str | Sequence[str] | None = None,
        **kwargs: Any,
    ) -> None:
        require_model(base)
        network = base if is_conditioned(base) else condition_on_lambda(base, mix_at)
        super().__init__(network, alpha, mix_at=mix_at, **kwargs)
        self.feed_lambda = feed_lambda
        if network is not base:
            self._follower = Follower(base, network)
            warn_of_own_steps(base)

    @property
    def input_shape(self) -> Nested:
        """The shape of what `predict` takes. `inputs` are the network's, and end in λ."""
        *shapes, _ = (tensor.shape for tensor in self.inputs)
        return shapes if len(shapes) > 1 else shapes[0]

    @property
    def conditioned_layers(self) -> list[str]:
        """The paths of the layers that depend on λ."""
        return self._layer_paths(gated=True)

    @property
    def unconditioned_layers(self) -> list[str]:
        """The paths of layers with a kernel and no gate: frozen, attention, custom and the like."""
        return self._layer_paths(gated=False)

    def network_inputs(self, inputs: Nested) -> Nested:
        if has_graph(self.network):
            inputs = in_structure(self.network.input[0], inputs)
        rows = ops.shape(keras.tree.flatten(inputs)[0])[0]
        return [inputs, ops.ones((rows, 1), dtype="float32")]

    def network_lambda(self, lam: Tensor) -> Tensor:
        # A mixture with λ is the partner's mixture with 1 − λ.
        return ops.maximum(lam, 1 - lam) if self.feed_lambda else ops.ones_like(lam)

    def classify(self, inputs: Nested) -> Tensor:
        constant = ConstantLambda(1.0, adjustable=self.feed_lambda, name="constant_lambda")
        return self.network([inputs, constant(keras.tree.flatten(inputs)[0])])

    def symbolic_inputs(self) -> Nested | None:
        return fresh_inputs(self.network)[0] if has_graph(self.network) else None

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "feed_lambda": self.feed_lambda}

    def _layer_paths(self, gated: bool) -> list[str]:
        steps = () if self._parts.graph is None else self._parts.graph.steps
        paths = (
            step.path
            for step in steps
            if step.has_kernel
            and any(isinstance(layer, LambdaGate) for layer in sublayers(step.op)) == gated
        )
        return list(dict.fromkeys(paths))
