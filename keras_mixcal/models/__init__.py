"""Ready-made networks, and the table of backbones that a run can start from."""

import lazy_loader

# The names are in `__init__.pyi`. Each loads on first use, so Keras loads only where it is needed.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
