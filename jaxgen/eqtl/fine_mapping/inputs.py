"""The options of `finemap`, and the inputs and genes that it takes from a screen's run."""

import pathlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, NamedTuple

from jaxgen.eqtl.commands import ASSOCIATION, INTERACTION
from jaxgen.eqtl.inputs import EGENES_FILE, GENES_FILE, AssociationOptions, ScreenOptions, read_q_values
from jaxgen.eqtl.models.association import AssociationTest
from jaxgen.eqtl.models.fine_mapping import RobustTest
from jaxgen.eqtl.models.groups import GroupedAssociationTest
from jaxgen.eqtl.models.interaction import InteractionTest
from jaxgen.errors import InputError, format_names
from jaxgen.io.formats import Path
from jaxgen.messages import logger
from jaxgen.runs.counts_file import CountsFile, CountsSource, to_counts_source
from jaxgen.runs.follow_up import read_parent_manifest
from jaxgen.runs.manifest import restore_arguments
from jaxgen.runs.options import Options, declare_input, list_run_files
from jaxgen.validation import require_fraction, require_integer, require_ranges

_MAX_SIGNALS = 30
_NOT_INHERITED = {"pairs", "genes", "model", "permutations", "check", "max_p"}


@dataclass(frozen=True, kw_only=True)
class FineMappingOptions(Options):
    """The arguments of `finemap`, which documents them."""

    run: Path = declare_input(partial(list_run_files, names=[GENES_FILE, EGENES_FILE]))
    fdr: float
    genes: Path | Sequence[str] | None = declare_input()
    max_signals: int
    coverage: float
    write_ld: bool
    inputs: Mapping[str, Any] | None

    def __post_init__(self) -> None:
        require_fraction("fdr", self.fdr)
        require_integer(1, max_signals=self.max_signals)
        require_ranges(max_signals=(self.max_signals, 1, _MAX_SIGNALS), coverage=(self.coverage, 0.5, 0.9999))


class ParentScreen(NamedTuple):
    """A screen's counts and `options`, with the genes to fine-map as their `genes`, and its robust `test_type`."""

    source: CountsSource
    options: ScreenOptions
    test_type: type[RobustTest]
    is_robust: bool


def restore_screen(options: FineMappingOptions) -> ParentScreen:
    """Return the screen of `options.run`. Raise InputError if an input has changed, or if it has no loci."""
    manifest = read_parent_manifest(options.run, [INTERACTION.name, ASSOCIATION.name])
    arguments = manifest["arguments"]
    is_interaction = manifest["command"] == INTERACTION.name
    if arguments.get("trans") or (arguments.get("pairs") is not None and arguments.get("annotation") is None):
        raise InputError(
            "fine-mapping needs all variants of each gene's cis window, but this screen tested trans pairs, or listed "
            "pairs without an annotation. Run a cis screen of the same genes.",
            options.run,
        )
    if is_interaction and options.write_ld:
        raise InputError(
            "`write_ld` is for association runs: an interaction has no signed z-score to go with it."
        )

    options_type = ScreenOptions if is_interaction else AssociationOptions
    names = {field.name for field in fields(options_type)} - _NOT_INHERITED
    in_memory = dict(options.inputs or {})
    if unknown := [name for name in in_memory if name not in {"adata", *names}]:
        raise InputError(
            f"`inputs` has {format_names(unknown)}, but takes adata or {format_names(sorted(names), 40)}."
        )
    if "adata" in in_memory:
        source = to_counts_source(in_memory.pop("adata"))
    else:
        source = CountsFile(**restore_arguments(manifest, ["adata", *(x.name for x in fields(CountsFile))]))
    inherited = restore_arguments(manifest, sorted(names - {*in_memory}))
    screen_options = options_type(**inherited, **in_memory, check=False, max_p=1.0)

    test_type: type[RobustTest] = InteractionTest if is_interaction else AssociationTest
    if screen_options.group_column is not None:
        test_type = GroupedAssociationTest
    is_robust = arguments.get("model", "robust") == "robust"
    if not is_robust:
        logger.info(f"The screen's model was {arguments['model']}. Fine-mapping uses the robust one.")
    genes = _list_hits(options, screen_options) if options.genes is None else options.genes
    return ParentScreen(source, replace(screen_options, genes=genes), test_type, is_robust)


def _list_hits(options: FineMappingOptions, screen_options: ScreenOptions) -> list[str]:
    path = pathlib.Path(options.run, GENES_FILE if screen_options.group_column is None else EGENES_FILE)
    q_values = read_q_values(path).set_index("phenotype_id").qval
    hits = q_values.index[q_values < options.fdr].tolist()
    logger.info(
        f"Genes: the {len(hits):,} of {q_values.count():,} with a qval below {options.fdr} in {path}."
    )
    return hits
