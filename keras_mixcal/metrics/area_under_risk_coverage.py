from typing import Any

import keras
from keras import ops

from keras_mixcal.keras_internals import LowerIsBetter
from keras_mixcal.metrics.calibration_errors import FINE_CELLS, count_weighted, fine_cell
from keras_mixcal.metrics.scores import ProbabilityMetric, top_label
from keras_mixcal.tensor_types import Tensor


@keras.saving.register_keras_serializable(package="keras_mixcal")
class AreaUnderRiskCoverage(LowerIsBetter, ProbabilityMetric):
    """The mean, over k from 1 to all rows, of the error rate of the k most confident rows.

    To keep its memory fixed, it ranks rows by a fine histogram over logit(confidence);
    `mixcal.calibration.aurc` gives the exact value. Its key is `aurc`.

    Examples:
        >>> metric = mixcal.metrics.AreaUnderRiskCoverage()
        >>> round(float(metric(np.array([0, 1]), np.array([[0.9, 0.1], [0.6, 0.4]]))), 2)
        0.25
    """

    default_name = "aurc"

    def __init__(self, from_logits: bool = False, **kwargs: Any) -> None:
        super().__init__(from_logits, **kwargs)
        self.mistakes = self.add_variable((FINE_CELLS,), "zeros", name="mistakes")
        self.weight = self.add_variable((FINE_CELLS,), "zeros", name="weight")
        self.rows = self.add_variable((), "zeros", name="rows")

    def accumulate(self, targets: Tensor, probs: Tensor, log_probs: Tensor, weight: Tensor) -> None:
        confidence, correct = top_label(targets, probs)
        rank = FINE_CELLS - 1 - fine_cell(confidence)
        self.mistakes.assign_add(ops.segment_sum(weight * (1 - correct), rank, FINE_CELLS))
        self.weight.assign_add(ops.segment_sum(weight, rank, FINE_CELLS))
        self.rows.assign_add(count_weighted(weight))

    def result(self) -> Tensor:
        rows_a_weight = ops.divide_no_nan(self.rows, ops.sum(self.weight))
        rows, mistakes = self.weight * rows_a_weight, self.mistakes * rows_a_weight
        rows_before, mistakes_before = ops.cumsum(rows) - rows, ops.cumsum(mistakes) - mistakes
        # With a cell's mistakes spread evenly over its rows, the risk at k is its own rate plus
        # `surplus` / k, and the sum of 1 / k over the cell is close to a logarithm.
        surplus = mistakes_before - rows_before * ops.divide_no_nan(mistakes, rows)
        centre = rows_before + 0.5
        harmonic = ops.log1p(rows / centre) + (1 / (centre + rows) ** 2 - 1 / centre**2) / 24
        return ops.divide_no_nan(ops.sum(mistakes + surplus * harmonic), self.rows)
