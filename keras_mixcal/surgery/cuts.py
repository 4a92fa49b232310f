"""Finds the tensors at which MIT-A decouples and mixes again."""

from collections.abc import Sequence
from dataclasses import dataclass

import keras
import numpy as np

from keras_mixcal.errors import InputError
from keras_mixcal.surgery.graph import Graph, Step
from keras_mixcal.surgery.mix_point import MixPoint

MAX_EVEN_CUTS = 5


@dataclass(frozen=True)
class _Candidate:
    step: Step
    kernels_before: int
    # Strides are counted too, because a model may leave its height and width open.
    resolution: tuple[object, ...] | None


def choose_cuts(graph: Graph, mix_point: MixPoint, cuts: str | Sequence[str] | None) -> list[Step]:
    """Return the steps whose outputs are cuts, in running order.

    A cut is a float tensor through which every path from the mix to the output passes.

    Args:
        graph: The model.
        mix_point: Where mixing starts.
        cuts: None for no cut, `"auto"`, or names of layers and nested models.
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
    kernels = strides = 0
    candidates = []
    for index, step in enumerate(steps[:-1]):
        kernels += step.has_kernel
        strides += bool(np.max(getattr(step.op, "strides", None) or 1) > 1)
        live = {slot for slot in (*live, *step.outputs) if last_use.get(slot, -1) > index}
        if len(step.outputs) == 1 and live == set(step.outputs) and step.outputs[0].is_float:
            resolution = _spatial_shape(step)
            key = (strides, *resolution) if set(resolution) - {1} else None
            candidates.append(_Candidate(step, kernels, key))
    return [candidate for candidate in candidates if not candidate.step.enters_model]


def _spatial_shape(step: Step) -> tuple[int | None, ...]:
    shape = step.outputs[0].shape
    return shape[2:] if keras.config.image_data_format() == "channels_first" else shape[1:-1]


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
