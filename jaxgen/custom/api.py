"""The public function of the custom screen."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import jax
import numpy as np
import pandas as pd
from jaxtyping import PyTree

from jaxgen import engine, io
from jaxgen.custom.fingerprint import compute_program_fingerprint
from jaxgen.custom.inputs import ScreenOptions, align_per_feature, align_shared, describe_static, open_counts
from jaxgen.custom.model import FeatureArguments, wrap_function
from jaxgen.custom.scan import CustomScan
from jaxgen.engine.session import Out
from jaxgen.matrix.column_chunks import ColumnChunkReader
from jaxgen.messages import logger
from jaxgen.prep.counts import get_layer_matrix
from jaxgen.prep.features import get_feature_names
from jaxgen.runs.counts_file import Counts, to_counts_source

_RESULT_FILE = "features.tsv"


def screen(
    function: Callable[..., object],
    adata: Counts,
    *shared: PyTree,
    layers: str | Sequence[str] = "X",
    per_feature: Mapping[str, PyTree] | None = None,
    static: Mapping[str, object] | None = None,
    seed: int | None = None,
    out: Out = None,
    force: bool = False,
    quiet: bool = False,
) -> pd.DataFrame:
    """Call `function(*columns, *shared, **per_feature, **static)` for every feature.

    The screen resumes, shards and runs on a cluster as the built-in ones do.

    Args:
        function: Pure JAX, for one feature. It returns a dict or a named tuple of scalars or vectors. A `log_p`
            becomes the columns p, mlog10p and q, a `status` is read as a `stats.Status`, and a vector `b` becomes
            b1, b2 and so on.
        adata: Cells by features: an AnnData, a path or a `runs.CountsFile`.
        shared: Arrays, or pytrees of them, that are the same for all features. A DataFrame or Series indexed by
            cell id is matched to the cells by id.
        layers: The function receives a feature's column of each: a float64 vector with a value for every cell.
        per_feature: Keyword arguments that are arrays, or pytrees of them, with a row for each feature. The
            function receives the feature's row. A DataFrame or Series indexed by feature name is matched by name.
        static: Keyword arguments that the function receives unchanged and untraced, such as a number of steps
            or a string.
        seed: If not None, the function also receives the keyword argument `key`. For the feature at index i of
            `adata`, it is `jax.random.fold_in(jax.random.key(seed), i)`.
        out: The directory for features.tsv and run.json.
        force: Replace a finished run in `out`.
        quiet: Print nothing.

    Returns:
        A row for each feature. `attrs["run"]` is the manifest.

    Raises:
        InputError: If an argument cannot be matched to the cells or features, or if two keyword arguments or two
            result columns have the same name.
    """
    source = to_counts_source(adata)
    # The checkpoint is keyed by the traced function, whose shapes are those of the counts.
    cells, messages = open_counts(source)
    options = ScreenOptions(
        layers=[layers] if isinstance(layers, str) else [*layers],
        per_feature=align_per_feature(cells, per_feature),
        static=describe_static(static),
        seed=seed,
    )
    arguments = FeatureArguments(np.arange(cells.n_vars), options.per_feature)
    with jax.enable_x64(True):
        feature_function = wrap_function(function, align_shared(cells, shared), static or {}, seed)
        digest = compute_program_fingerprint(feature_function, arguments, len(options.layers), cells.n_obs)
    options = replace(options, function=digest)

    with engine.open_run(
        "custom screen", source, options, files=[_RESULT_FILE], out=out, force=force, quiet=quiet
    ) as session:
        for message in messages:
            logger.info(message)
        with session.time_stage("prepare"), jax.enable_x64(True):
            memory = session.config.memory
            matrices = [get_layer_matrix(cells, layer, "layers", memory) for layer in options.layers]
            reader = ColumnChunkReader(matrices, np.arange(cells.n_obs), memory, cells.n_obs)
            scan = CustomScan(reader, jax.device_put(feature_function), arguments, get_feature_names(cells))
        with session.time_stage("test"):
            table = engine.run_scan(scan, session)
        return session.publish_result(table, lambda: {_RESULT_FILE: io.format_table(table)})
