"""The layers, minibatches and stochastic variational inference that the autoencoders share."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
