"""Finds where in a model mixing starts, and the tensors at which MIT-A mixes again."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import keras
import numpy as np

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
MAX_EVEN_CUTS = 5


@dataclass(frozen=True)
class MixPoint:
    """A model's steps, split where the rows are mixed."""

    before: list[Step]
    tensors: list[Slot]  # what crosses the split; the first is a float of the highest rank
    after: list[Step]


def find_mix_point(
    graph: Graph, mix_at: str | Sequence[str] | None, unmixed: Collection[Slot] = ()
) -> MixPoint:
    """Split a graph after the named layers or, for None, after its leading preprocessing.

    `mix_at` may also be `"input"`. The `unmixed` inputs, such as λ, are given after the mix.
    """
    needed: set[Slot] = set()
    if mix_at is None:
        needed = {slot for step in _leading_preprocessing(graph, unmixed) for slot in step.outputs}
    elif mix_at != "input":
        needed = {slot for name in keras.tree.flatten(mix_at) for slot in graph.find(name)}

    before = _steps_leading_to(graph, needed, unmixed)
    after = [step for step in graph.steps if step not in before]
    known = [*graph.inputs, *(slot for step in before for slot in step.outputs)]
    read = {slot for step in after for slot in step.inputs} - set(unmixed)
    tensors = sorted(
        (slot for slot in known if slot in read), key=lambda s: (not s.is_float, -len(s.shape))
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
    return MixPoint(before, tensors, after)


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


def _steps_leading_to(graph: Graph, slots: set[Slot], unmixed: Collection[Slot]) -> list[Step]:
    needed = set(slots)
    steps = []
    for step in reversed(graph.steps):
        if not needed.isdisjoint(step.outputs):
            needed.update(step.inputs)
            steps.append(step)
    if not needed.isdisjoint(unmixed):
        raise InputError("A layer before the mix depends on λ. Pass an earlier `mix_at`.")
    return steps[::-1]


@dataclass(frozen=True)
class _Candidate:
    step: Step
    kernels_before: int
    # Strides are counted too, because a model may leave its height and width open.
    resolution: tuple[object, ...] | None


def choose_cuts(graph: Graph, mix_point: MixPoint, cuts: str | Sequence[str] | None) -> list[Step]:
    """Return the steps whose outputs are cuts, in running order.

    A cut is a float tensor through which every path from the mix to the output passes. `cuts`
    is None for no cut, `"auto"`, or names of layers and nested models.
    """
    if not cuts:
        return []
    candidates = _candidates(mix_point)
    if cuts == "auto":
        return _automatic(candidates, sum(step.has_kernel for step in mix_point.after))
    allowed = {candidate.step.outputs for candidate in candidates}
    named = {name: graph.find(name) for name in ([cuts] if isinstance(cuts, str) else cuts)}
    for name, outputs in named.items():
        if outputs not in allowed:
            raise InputError(
                f"{name!r} is not a cut. A cut lies between the mix and the output, and every "
                "path passes through it. Choose from: "
                + (", ".join(candidate.step.path for candidate in candidates) or "none")
            )
    return [c.step for c in candidates if c.step.outputs in named.values()]


def _candidates(mix_point: MixPoint) -> list[_Candidate]:
    steps = mix_point.after
    last_use = {slot: index for index, step in enumerate(steps) for slot in step.inputs}
    live = set(mix_point.tensors)
    is_channels_first = keras.config.image_data_format() == "channels_first"
    spatial_axes = slice(2, None) if is_channels_first else slice(1, -1)
    kernels = strides = 0
    candidates = []
    for index, step in enumerate(steps[:-1]):
        if step.has_kernel:
            kernels += 1
        if np.max(getattr(step.op, "strides", None) or 1) > 1:
            strides += 1
        live = {slot for slot in (*live, *step.outputs) if last_use.get(slot, -1) > index}
        if len(step.outputs) == 1 and live == set(step.outputs) and step.outputs[0].is_float:
            resolution = step.outputs[0].shape[spatial_axes]
            key = (strides, *resolution) if set(resolution) - {1} else None
            candidates.append(_Candidate(step, kernels, key))
    return [candidate for candidate in candidates if not candidate.step.enters_model]


def _automatic(candidates: list[_Candidate], total_kernels: int) -> list[Step]:
    """Take the stem's end and the last cut at each resolution, or else evenly spaced cuts."""
    # Before the first kernel and after the last, mixing again changes nothing.
    useful = [
        candidate
        for candidate in candidates
        if 0 < candidate.kernels_before < total_kernels
        and not type(candidate.step.op).__name__.startswith("ZeroPadding")
    ]
    spatial = [candidate for candidate in useful if candidate.resolution is not None]
    last_by_resolution = {candidate.resolution: candidate for candidate in spatial}
    if len(last_by_resolution) > 1:
        stem_end = [c for c in spatial if c.kernels_before == spatial[0].kernels_before][-1]
        later = spatial[spatial.index(stem_end) + 1 :]
        return [stem_end.step, *(c.step for c in later if last_by_resolution[c.resolution] is c)]

    block_ends = list({candidate.kernels_before: candidate.step for candidate in useful}.values())
    picks = np.linspace(0, len(block_ends) - 1, min(len(block_ends), MAX_EVEN_CUTS))
    return [block_ends[round(pick)] for pick in picks]
