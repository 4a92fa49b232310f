"""Finds where in a model mixing starts."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import keras

from keras_mixcal.errors import InputError
from keras_mixcal.keras_internals import sublayers
from keras_mixcal.layers.augmentation import TrainingOnly, is_from_keras_cv
from keras_mixcal.surgery.graph import Graph, Slot, Step

# These make no sense on a mixture, or would treat two mixtures of one pair differently.
_UNMIXED_LAYERS = (
    keras.layers.AugMix,
    keras.layers.AutoContrast,
    keras.layers.CategoryEncoding,
    keras.layers.Discretization,
    keras.layers.Embedding,
    keras.layers.Equalization,
    keras.layers.GaussianNoise,
    keras.layers.HashedCrossing,
    keras.layers.Hashing,
    keras.layers.IntegerLookup,
    keras.layers.Masking,
    keras.layers.RandAugment,
    keras.layers.Solarization,
    keras.layers.StringLookup,
    keras.layers.TextVectorization,
    TrainingOnly,
)
# KerasCV's layers that do the same to an image every time, and so may also run in inference.
_STEADY_IN_KERAS_CV = ("AutoContrast", "Equalization", "Grayscale", "Rescaling", "Resizing")


@dataclass(frozen=True)
class MixPoint:
    """A model's steps, split where the rows are mixed."""

    before: tuple[Step, ...]
    tensors: tuple[Slot, ...]  # what crosses the split; the first is a float of the highest rank
    after: tuple[Step, ...]


def find_mix_point(
    graph: Graph, mix_at: str | Sequence[str] | None, unmixed: Collection[Slot] = ()
) -> MixPoint:
    """Split a graph after the named layers or, for None, after its leading preprocessing.

    Args:
        graph: The model.
        mix_at: None, `"input"`, or the names of the layers whose outputs are mixed.
        unmixed: Inputs that are given after the mix, such as λ.
    """
    if mix_at is None:
        ends = [slot for step in _leading_preprocessing(graph, unmixed) for slot in step.outputs]
    elif mix_at == "input":
        ends = []
    else:
        names = [mix_at] if isinstance(mix_at, str) else mix_at
        ends = [slot for name in names for slot in graph.find(name)]

    before = _steps_leading_to(graph, ends, unmixed)
    after = tuple(step for step in graph.steps if step not in before)
    known = [*graph.inputs, *(slot for step in before for slot in step.outputs)]
    needed = {slot for step in after for slot in step.inputs} - set(unmixed)
    tensors = sorted(
        (slot for slot in known if slot in needed), key=lambda s: (not s.is_float, -len(s.shape))
    )
    if not after:
        raise InputError(
            f"Mixing would start after {before[-1].path!r}, the model's last layer. Pass "
            "`mix_at='input'` or the name of an earlier layer, or make the embedding or "
            "augmentation a layer of its own."
        )
    for slot in tensors:
        if not slot.is_float and (slot.dtype != "bool" or slot is tensors[0]):
            reader = next(step for step in after if slot in step.inputs)
            raise InputError(
                f"The input of {reader.path!r} is {slot.dtype} and cannot be mixed. "
                f"Pass `mix_at` the names of layers with float outputs. Received: {mix_at=}"
            )
    return MixPoint(before, tuple(tensors), after)


def require_steady_inference(graph: Graph) -> None:
    """Raise on a KerasCV augmentation that would also change the images in `predict`."""
    for step in graph.steps:
        if is_from_keras_cv(step.op) and type(step.op).__name__ not in _STEADY_IN_KERAS_CV:
            raise InputError(
                f"KerasCV's layer {step.path!r} has no inference mode, so it would change the "
                "images that the model predicts on. Wrap it in `mixcal.layers.TrainingOnly`."
            )


def _leading_preprocessing(graph: Graph, unmixed: Collection[Slot]) -> Iterable[Step]:
    """Yield the augmentation, lookup and embedding steps that no learned layer comes before."""
    learned = set(unmixed)
    for step in graph.steps:
        inputs = step.inputs
        leading = learned.isdisjoint(inputs)
        if leading and (_needs_unmixed_rows(step) or not any(slot.is_float for slot in inputs)):
            yield step
        elif not leading or step.has_kernel:
            learned.update(step.outputs)


def _needs_unmixed_rows(step: Step) -> bool:
    return isinstance(step.op, keras.Layer) and any(
        isinstance(layer, _UNMIXED_LAYERS) or type(layer).__name__.startswith("Random")
        for layer in sublayers(step.op)
    )


def _steps_leading_to(
    graph: Graph, slots: Iterable[Slot], unmixed: Collection[Slot]
) -> tuple[Step, ...]:
    needed = set(slots)
    steps = []
    for step in reversed(graph.steps):
        if not needed.isdisjoint(step.outputs):
            needed.update(step.inputs)
            steps.append(step)
    if not needed.isdisjoint(unmixed):
        raise InputError("A layer before the mix depends on λ. Pass an earlier `mix_at`.")
    return tuple(reversed(steps))
