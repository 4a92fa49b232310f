"""Recipes, the table of methods, one run, studies over many, and evaluations of saved work."""

import lazy_loader

# The names are in `__init__.pyi`. Each loads on first use, so Keras loads only where it is needed.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
