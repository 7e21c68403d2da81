"""The scan of a custom screen: dense columns, in blocks of features."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import jax
import pandas as pd
from jax.tree_util import Partial

from jaxgen import engine
from jaxgen.custom.model import FeatureArguments
from jaxgen.custom.results import build_table
from jaxgen.matrix.column_chunks import ColumnChunkReader
from jaxgen.matrix.operations import Matrix
from jaxgen.runs.checkpoint import Arrays

# The cells times features of a block, which then stays in a CPU's cache.
_BLOCK_VALUES = 2**15


class CustomBatch(NamedTuple):
    """The features of one task: a sparse matrix of cells by features for each layer, and their other arguments."""

    chunks: list[Matrix]
    arguments: FeatureArguments


@dataclass(frozen=True)
class CustomScan:
    """The `engine.Scan` of a user's function.

    Attributes:
        reader: The layers, divided into tasks.
        function: The result of `wrap_function`.
        arguments: Those of all features.
        feature_names: The first column of the result.
    """

    reader: ColumnChunkReader
    function: Partial
    arguments: FeatureArguments
    feature_names: pd.Index

    def plan_tasks(self) -> list[engine.Task]:
        return self.reader.tasks

    def load_batch(self, task: engine.Task) -> CustomBatch:
        arguments = jax.tree.map(lambda array: array[task.start : task.stop], self.arguments)
        return CustomBatch(self.reader.read_chunks(task), arguments)

    def compute_batch(self, batch: CustomBatch) -> Arrays:
        columns = [chunk.T.astype(float).toarray() for chunk in batch.chunks]
        # Blocks are padded with repeated features, which is costly for an iterative function of a few features.
        block_size = min(_BLOCK_VALUES / len(self.reader.cells), len(self.feature_names))
        return engine.map_features(self.function, columns, batch.arguments, block=block_size)

    def collect_results(self, parts: Iterator[Arrays], session: engine.RunSession) -> pd.DataFrame:
        return build_table(parts, self.feature_names)
