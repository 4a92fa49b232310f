"""The ways to predict that `inference` names."""

import re

import keras
import numpy as np

from keras_mixcal.errors import InputError
from keras_mixcal.experiments import store
from keras_mixcal.experiments.evaluate.model_under_test import ModelUnderTest
from keras_mixcal.inference import lambda_ensemble, mixup_inference
from keras_mixcal.inference.lambdas import as_lambdas, responds_to_lambda
from keras_mixcal.inference.pool_mixing import POOL_SIZE


class Inference:
    """One way to predict: `lam=0.8`, `lambda-ensemble:6`, or `mi` or `mi-o` with any `:DRAWS`."""

    def __init__(self, text: str) -> None:
        words = text.strip().lower()
        self._lambdas = None
        if match := re.fullmatch(r"(mi|mi-o)(?::([1-9]\d{0,3}))?", words):
            self.name = words.removesuffix(":15")
            self._draws = int(match[2] or 15)
            self._one_pass = match[1] == "mi-o"
        elif match := re.fullmatch(r"lam(?:bda)?=(-?\d*\.?\d+)", words):
            self._lambdas = as_lambdas([float(match[1])])
            self.name = f"lam={self._lambdas[0]:g}"
        elif match := re.fullmatch(r"lambda-ensemble(?::(\d+))?", words):
            self._lambdas = as_lambdas(int(match[1] or 6))
            self.name = f"lambda-ensemble:{len(self._lambdas)}"
        else:
            raise InputError(
                f"Unknown inference {text!r}. Write such as lam=0.8, lambda-ensemble:6 or mi."
            )

    def suits(self, tested: ModelUnderTest) -> bool:
        """Whether a model can predict in this way."""
        return self._lambdas is None or responds_to_lambda(tested.file.model)

    def apply(self, tested: ModelUnderTest) -> keras.Model:
        """Return an uncalibrated model that predicts in this way, or raise if none can."""
        from_logits = tested.settings.from_logits
        if self._lambdas is not None:
            return lambda_ensemble(tested.file.model, self._lambdas, from_logits=from_logits)
        if not len(images := tested.data.train.inputs):
            raise InputError(
                f"Mixup inference mixes with training rows, and {tested.source} has none. "
                "Add x_train."
            )
        pool = images[np.random.default_rng(0).permutation(len(images))[:POOL_SIZE]]
        return mixup_inference(
            tested.file.model,
            tested.file.as_inputs(pool),
            draws=self._draws,
            alpha=store.config.read(tested.target).get("method_options", {}).get("alpha") or 1.0,
            one_pass=self._one_pass,
            from_logits=from_logits,
        )
