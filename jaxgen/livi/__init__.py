"""LIVI: donor effects on gene programmes, and their association with variants and traits."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
