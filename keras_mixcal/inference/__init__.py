"""Other ways for trained models to predict. Each gives a Keras model to calibrate and save."""

from keras_mixcal.inference.ensembles import deep_ensemble
from keras_mixcal.inference.lambdas import at_lambda, lambda_ensemble
from keras_mixcal.inference.pool_mixing import mixup_inference

__all__ = ["at_lambda", "deep_ensemble", "lambda_ensemble", "mixup_inference"]
