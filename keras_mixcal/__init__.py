"""Train Keras classifiers whose confidence can be trusted.

Importing the package, before or after Keras, registers its classes with `keras.saving.load_model`.
"""

import lazy_loader

from keras_mixcal.lazy import register_once_keras_is_loaded

# The names are in `__init__.pyi`, and each loads on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

register_once_keras_is_loaded()
