"""Pure functions on the equirectangular grid. The export list is `__init__.pyi`.

Exports are lazy, so that code which needs only the grid or the sound field does not import JAX.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
