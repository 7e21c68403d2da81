"""Conversion of the cells' annotations, counts and genotypes to the matrices that the models take."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
