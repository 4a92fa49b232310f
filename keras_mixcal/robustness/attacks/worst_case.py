"""Several attacks in turn, which few defences fool all at once."""

from dataclasses import asdict, dataclass

import keras

from keras_mixcal.robustness.attacks.attack import Attack, Search
from keras_mixcal.robustness.attacks.gradient import APGD
from keras_mixcal.robustness.attacks.square_search import Square


@keras.saving.register_keras_serializable(package="keras_mixcal")
@dataclass(frozen=True, kw_only=True)
class Strong(Attack):
    """Each row's worst case over APGD with the cross-entropy, APGD with the margin, and Square.

    Each attack gets the rows that survived so far. The norm is L∞.

    Attributes:
        steps: Of each APGD.
        queries: Of Square.
    """

    steps: int = 100
    queries: int = 5000

    def __post_init__(self) -> None:
        super().__post_init__()
        self.searches()  # checks the norm and the budgets

    def searches(self) -> list[Search]:
        shared = asdict(self)
        del shared["steps"], shared["queries"]
        by_gradient = [APGD(**shared, steps=self.steps, loss=loss) for loss in ("ce", "margin")]
        return [*by_gradient, Square(**shared, queries=self.queries)]
