"""Glaucoma forecasts and clinical descriptions from retinal photographs.

Research software, not a medical device. `__init__.pyi` lists the public names (docs/python.md). Each is
imported on first use, because TensorFlow takes seconds to start.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
