"""Descriptions from a trained model.

Names load on first use: `Captioner` imports TensorFlow, which a mistake in a table should not wait for.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
