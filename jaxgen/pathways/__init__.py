"""f-scLVM: a factor model with one factor for each gene set, which also refines the sets."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
