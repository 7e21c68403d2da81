"""Readers and writers of counts, genotypes, gene annotations, kinship matrices and tables."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
