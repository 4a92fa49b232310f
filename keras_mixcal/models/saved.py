"""A network around the model of a user's `.keras` file, and which of its settings a run changes."""

import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import keras
from keras import layers, ops

from keras_mixcal.data import Dataset
from keras_mixcal.errors import InputError, advice, some_of
from keras_mixcal.files import sha256_of
from keras_mixcal.inference.ensembles import members_of
from keras_mixcal.inference.heads import declared_layers
from keras_mixcal.keras_internals import sublayers
from keras_mixcal.layers import RandomCropFlip, RandomDistortion, TrainingOnly
from keras_mixcal.layers.predictions import with_every_class
from keras_mixcal.models import residual_blocks as blocks
from keras_mixcal.models.backbone import Backbone, Size, as_body, as_rows_of_shape, new_head
from keras_mixcal.models.encoder import Encoder
from keras_mixcal.serving import CalibratedClassifier
from keras_mixcal.serving.backbone_cut import BACKBONE
from keras_mixcal.serving.model_file import ModelFile
from keras_mixcal.serving.post_hoc import backbone_layer_of
from keras_mixcal.surgery.copying import ModelCopier, fresh_inputs
from keras_mixcal.surgery.folding import folded_copy
from keras_mixcal.surgery.graph import trace
from keras_mixcal.surgery.head import read_head
from keras_mixcal.tensor_types import Nested, Tensor

_NORMS = (layers.BatchNormalization, layers.LayerNormalization)
_RULES = ("_regularizer", "_constraint")
_AUGMENTERS = (RandomCropFlip, RandomDistortion, TrainingOnly)
_SHOWN = 4

# What is said of the layers that had a setting, and have lost it.
_SETTINGS: dict[str, Callable[[keras.Layer], bool]] = {
    "Regularisers and constraints are dropped from": lambda layer: any(
        name.endswith(_RULES) and rule is not None for name, rule in vars(layer).items()
    ),
    "float32 replaces the half precision of": lambda layer: "16" in layer.compute_dtype,
    "`augment` replaces the augmentation in": lambda layer: isinstance(layer, _AUGMENTERS),
}


class SavedNetwork(Backbone):
    """The model of a `.keras` file. Its calibrator and λ gates go.

    A head for the data's classes stays, any other is replaced, and features get one. A warning
    names what else changes.
    """

    takes = frozenset({"input_range"})
    takes_precision = False

    def claims_its_name(self) -> bool:
        return self.model.lower().endswith(".keras")

    @property
    def file(self) -> ModelFile:
        return ModelFile(Path(self.model))

    def image_shape(self, side: int | None) -> tuple[Size | None, int | None]:
        height, width, channels = _image_shape(self.file.path, self.model_sha256)
        if side and height and (side, side) != (height, width):
            raise InputError(f"{self.model} takes {height}×{width} pixels. Leave out `image_size`.")
        size = (height, width) if height and width else super().image_shape(side)[0]
        return size, channels if channels in (1, 3) else None

    def checked(self) -> Self:
        try:
            return replace(super().checked(), model_sha256=sha256_of(self.file.path))
        except OSError as error:
            raise InputError(f"Cannot read {self.model}: {error.strerror}.") from error

    def encoder(self, images: Dataset) -> Encoder | None:
        """Only a model of the recipe `transfer` has features that no class has shaped."""
        file = self.file
        if not file.stored["config"].get("known") or not (layer := backbone_layer_of(file.model)):
            return None
        network = file.model.logits_model
        frozen = network.get_layer(BACKBONE)
        if frozen.input_shape[1:] != images.image_shape:
            return None
        return Encoder(frozen, network.get_layer(layer).output.shape[-1])

    def network(self, dataset: Dataset, first: Sequence[keras.Layer]) -> keras.Model:
        path, file, class_names = self.model, self.file, dataset.class_names
        count = len(class_names)
        saved = _declared(file)
        images, x = blocks.start(dataset.image_shape, first)
        x = as_rows_of_shape(self.in_its_range(x), saved.inputs[0].shape[1:], path)
        try:
            saved.compute_output_spec(x)
        except ValueError as error:  # a model for any size may still halve small images to nothing
            raise InputError(
                f"{path} cannot take images of shape {x.shape[1:]}. Pass a larger `image_size`."
            ) from error
        names = file.description.get("class_names")
        ours = some_of(class_names, _SHOWN)
        body, classes = _up_to_logits(saved, count)
        if classes is None:
            logits = new_head(as_body(body)(x), count)
            note = f"Its last layer, {saved.layers[-1].name}, gives features, which get a new head."
        elif classes != count or (names and set(names) != set(class_names)):
            theirs = f"the classes {some_of(names, _SHOWN)}" if names else f"{classes} classes"
            mismatch = f"{theirs}, and the data has {count}: {ours}"
            body = _without_head(body, f"{path} has {mismatch}")
            logits = new_head(as_body(body)(x), count)
            note = f"Its head is replaced, since it has {mismatch}."
        elif names and list(names) != list(class_names):
            logits = _in_order(as_body(body), x, [names.index(name) for name in class_names])
            note = f"Its outputs are matched by name to the data's order: {ours}."
        else:
            logits = with_every_class(as_body(body)(x))
            note = "" if names else f"Its outputs are taken for {ours}, in this order."
        if notes := " ".join([note, *_changes(saved, body)]).strip():
            warnings.warn(f"{path}: {notes}", stacklevel=2)
        return keras.Model(images, logits, name="network")


@functools.lru_cache(maxsize=4)
def _image_shape(path: Path, digest: str | None) -> tuple[int | None, ...]:
    shape = tuple(_declared(ModelFile(path)).inputs[0].shape[1:])
    return shape if len(shape) == 3 else (*shape, 1) if len(shape) == 2 else (None, None, None)


def _declared(file: ModelFile) -> keras.Model:
    model = declared_layers(file.model)
    if model is None or len(model.inputs) != 1 or len(model.outputs) != 1:
        raise InputError(
            f"{file.path} must be a built Functional or Sequential model with one input and one "
            "output. Wrap any other in Python."
        )
    return model


def _up_to_logits(saved: keras.Model, num_classes: int) -> tuple[keras.Model, int | None]:
    """Return a copy without the last activation, and its classes: None if it gives features."""
    graph, width = trace(saved), saved.outputs[0].shape[-1]
    head = read_head(graph) if len(saved.outputs[0].shape) == 2 else None
    # A backbone may end in one, as ConvNeXt does.
    ends_in_norm = any(isinstance(step.op, _NORMS) for step in graph.steps[-1:])
    if head is None or (ends_in_norm and max(width, 2) != num_classes):
        return folded_copy(saved), None
    if isinstance(saved, CalibratedClassifier):  # it holds `training=False`
        (source,) = members_of(saved.logits_model, None, from_logits=True)
    else:
        (source,) = members_of(saved, None, None)
    return folded_copy(source), max(width, 2)


def _dense_head(body: keras.Model) -> keras.Layer | None:
    last = getattr(read_head(trace(body)), "last_layer", None)
    return last if isinstance(last, layers.Dense) else None


def _without_head(body: keras.Model, reason: str) -> keras.Model:
    if (head := _dense_head(body)) is None:
        raise InputError(
            f"{reason}. Only a Dense head can be replaced: save the model without its head."
        )
    inputs = fresh_inputs(body)
    return keras.Model(inputs, _HeadRemover(head).replay(body, inputs))


def _in_order(body: keras.Model, x: Tensor, order: list[int]) -> Tensor:
    """A plain Dense head is sorted itself, so that it can still be replaced or folded later."""
    head = _dense_head(body)
    if head is None or head.units == 1 or head.lora_enabled or head.quantization_mode:
        return ops.take(with_every_class(body(x)), order, axis=1)
    head.set_weights([weight[..., order] for weight in head.get_weights()])
    return body(x)


class _HeadRemover(ModelCopier):
    def __init__(self, head: keras.Layer) -> None:
        super().__init__()
        self._head = head

    def call(self, op: Any, /, *args: Any, **kwargs: Any) -> Nested:
        return args[0] if op is self._head else super().call(op, *args, **kwargs)


def _changes(saved: keras.Model, trained: keras.Model) -> Iterator[str]:
    """Yield a sentence for each kind of setting in which the copy to be `trained` differs."""
    before, after = _plain_layers(saved), _plain_layers(trained)
    for words, has_it in _SETTINGS.items():
        kept = {layer.name for layer in after if has_it(layer)}
        if lost := [layer.name for layer in before if has_it(layer) and layer.name not in kept]:
            yield f"{advice(words)} {some_of(lost, _SHOWN)}."
    old, new = _highest_momentum(before), _highest_momentum(after)
    if 0 < new < old:
        yield f"Batch-norm momentum is lowered from {old:g} to {new:g}, for fresh statistics."
    if (policy := keras.config.dtype_policy().name) != "float32":
        yield advice(f"Its layers do not take `precision={policy!r}`.")
    if not trained.trainable_weights:
        yield "All its layers are frozen, so none of its weights will change."


def _plain_layers(model: keras.Model) -> list[keras.Layer]:
    return [layer for layer in sublayers(model) if not isinstance(layer, keras.Model)]


def _highest_momentum(among: list[keras.Layer]) -> float:
    norms = [layer for layer in among if isinstance(layer, layers.BatchNormalization)]
    return max((norm.momentum for norm in norms if norm.trainable), default=0)
