"""Plots of results. Each draws on the matplotlib axes that it is given."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
