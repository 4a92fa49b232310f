"""Other ways for a trained model to predict."""

from keras_mixcal.inference.lambda_prediction import at_lambda, lambda_ensemble

__all__ = ["at_lambda", "lambda_ensemble"]
