"""The test of each fold, which is built and placed on a device shortly before its tasks need it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import NamedTuple

import jax

from jaxgen.devices import Device
from jaxgen.eqtl.fold_designs import FoldDesigns
from jaxgen.eqtl.kernels import Pooling
from jaxgen.eqtl.models.pair_test import PairTest
from jaxgen.messages import suppress_messages

# Tasks come fold by fold, so those that run concurrently need the tests of few folds.
_CACHED_FOLDS = 3


class FoldModel(NamedTuple):
    """The `test` of one fold's genes, and the `pooling` of any pseudocells."""

    test: PairTest
    pooling: Pooling | None


class FoldModels:
    """A thread-safe cache of the instances of `test_type` for the folds of `designs`. A pickled copy is empty."""

    def __init__(self, designs: FoldDesigns, test_type: type[PairTest]) -> None:
        self._designs = designs
        self._test_type = test_type
        self._cache: dict[tuple[int, Device], FoldModel] = {}
        self._lock = threading.Lock()
        self._pool = ThreadPoolExecutor(1)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._designs, self._test_type)

    def get_model(self, fold: int, device: Device, *, log_messages: bool = False) -> FoldModel:
        """Return the model of `fold` on a local device. A cached one does not wait for another to be built."""
        if (model := self._cache.get((fold, device))) is not None:
            return model
        with self._lock, jax.enable_x64(True), nullcontext() if log_messages else suppress_messages():
            if (fold, device) not in self._cache:
                if len(self._cache) == _CACHED_FOLDS * jax.local_device_count():
                    del self._cache[next(iter(self._cache))]
                arrays, pooling = self._designs.build_arrays(fold)
                model = FoldModel(self._test_type.from_study(arrays), pooling)
                self._cache[fold, device] = jax.device_put(model, device)
            return self._cache[fold, device]

    def prefetch_model(self, fold: int, device: Device) -> None:
        """Start to build the model of `fold` in a thread. An error is raised again by the task that needs it."""
        self._pool.submit(self.get_model, fold, device)
