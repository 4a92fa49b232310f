"""Streaming Keras metrics. They stay on the device and compile under XLA.

Pass `from_logits=True` if the model returns logits, and `name` for another key in the logs.
"""

import lazy_loader

# The names are in `__init__.pyi`, and each loads on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
