"""The mathematics of calibration, on NumPy arrays.

Its modules import `scipy` alone, which loads each part on first use, so reading a table is quick.
"""

import lazy_loader

# The names are in `__init__.pyi`, and each loads on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
