"""Time every command on a small and a large simulation: end to end, its call cold and warm, and its peer."""

import argparse
import contextlib
import json
import math
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from timing import print_row, run_in_process, time_call

import jaxgen
from jaxgen.cli.main import app

if TYPE_CHECKING:
    from jax.typing import ArrayLike

SIZES = {
    "allelic": ("--cells 700 --features 300 --donors 3", "--cells 23000 --features 7000 --donors 12"),
    "eqtl": (
        "--donors 35 --cells 70 --genes 90 --cell-types 3 --variance 0.3",
        "--donors 230 --cells 310 --genes 350 --variants 130 --cell-types 6",
    ),
    "states": ("--cells 900 --features 700", "--cells 27000 --features 3100"),
    "livi": (
        "--cells 2500 --donors 45 --genes 250",
        "--cells 41000 --donors 330 --genes 900 --controls 17000",
    ),
    "pathways": ("--cells 140 --genes 1700", "--cells 9000 --genes 3300 --dropout 6"),
}
# CellRegMap and slalom are timed on the small data alone.
SLOW_PEERS = ("eqtl", "pathways")
ALLELIC = "counts.h5ad --donor donor"
EQTL = "counts.h5ad --genotypes genotypes.tsv --donor donor --context X_context"
CIS = f"{EQTL} --annotation annotation.tsv"
# For each method: the row's name, the output directory, which later commands may read, and the other arguments.
COMMANDS = {
    "allelic": [
        ("allelic screen", "screen", f"{ALLELIC} --state X_state"),
        ("allelic screen --kernel rbf", "rbf", f"{ALLELIC} --state X_state"),
        ("allelic rates", "rates", f"{ALLELIC} --state X_state --features screen"),
        ("allelic groups", "groups", f"{ALLELIC} --by cluster"),
    ],
    "eqtl": [
        ("eqtl interaction", "interaction", CIS),
        ("eqtl interaction --kernel rbf", "rbf", CIS),
        ("eqtl association", "association", CIS),
        ("eqtl association --by cell_type", "types", CIS),
        ("eqtl association --trans", "trans", CIS),
        ("eqtl association --permutations 1000", "permutations", CIS),
        ("eqtl effects", "effects", f"{EQTL} --pairs truth.tsv"),
        ("eqtl variance", "variance", f"{EQTL} --pairs truth.tsv"),
        ("eqtl finemap", "sets", "association"),
        ("eqtl coloc", "coloc", "sets --gwas gwas.tsv"),
        ("enrich", "enrich", "association --gene-sets sets.gmt"),
    ],
    "states": [
        ("states fit", "fit", "counts.h5ad --model scvi --batch batch --epochs 5 --no-umap"),
        ("states embed", "embed", "fit counts.h5ad"),
    ],
    "livi": [
        ("livi fit", "fit", "counts.h5ad --donor donor --epochs 5"),
        ("livi associate", "associate", "fit --genotypes genotypes.tsv"),
        ("livi embed", "embed", "fit counts.h5ad"),
    ],
    "pathways": [
        ("pathways fit", "fit", "expression.h5ad --gene-sets sets.gmt"),
        ("pathways embed", "embed", "fit expression.h5ad"),
    ],
}
GENE_SET_COUNT = 2000


def write_follow_up_inputs() -> None:
    """Write a GWAS that shares two causal variants with the eQTL simulation, and random sets of its genes."""
    causal = dict.fromkeys(jaxgen.io.read_table("truth.tsv").variant_id[:2], 9.0)
    jaxgen.eqtl.simulate_gwas("genotypes.tsv", causal).to_csv("gwas.tsv", sep="\t", index=False)
    genes = jaxgen.io.read_table("annotation.tsv").index.to_series()
    sets = {f"set{i}": [*genes.sample(frac=0.1, random_state=i)] for i in range(GENE_SET_COUNT)}
    Path("sets.gmt").write_text(jaxgen.io.format_gene_sets(sets), "utf-8")


def measure_command(command: str, out: str, start_time: float, repeats: int) -> list[float]:
    """Return the seconds from `start_time` to the end of the first run, and then the call's seconds in each run."""
    times = []
    for _ in range(repeats):
        run_cli(command, out)
        stages = json.loads(Path(out, "run.json").read_text("utf-8"))["seconds"]
        total = stages.pop("total")
        times += [time.time() - start_time] * (not times) + [sum(stages.values()) or total]
    return times


def run_cli(command: str, out: str) -> None:
    if app(args=[*command.split(), "--out", out, "--force", "--quiet"], standalone_mode=False):
        raise RuntimeError(f"`jaxgen {command}` failed.")


def time_in_process(command: str, out: str, repeats: int = 2) -> list[float]:
    """Return the end-to-end, cold and warm seconds of `command`, with an empty compile cache."""
    shutil.rmtree("cache", ignore_errors=True)
    return [*run_in_process(measure_command, command, out, time.time(), repeats), math.nan][:3]


def time_method(method: str, sizes: str, peer: Path | None) -> dict[str, list[float]]:
    """Return each command's end-to-end, cold, warm and peer seconds. It writes to the current directory."""
    import peer_times  # not at the top, or each fresh process would start with its libraries

    rows = {f"simulate {method}": [*time_in_process(f"simulate {method} {sizes}", ".", 1), math.nan]}
    if method == "eqtl":
        run_in_process(write_follow_up_inputs)
    for name, out, arguments in COMMANDS[method]:
        rows[name] = [*time_in_process(f"{name} {arguments}", out), peer_times.time_peer(name, peer)]
    if method == "allelic":
        for shard in "12":
            run_in_process(run_cli, f"allelic screen {ALLELIC} --state X_state --shard {shard}/2", shard)
        rows["merge"] = [*time_in_process("merge 1 2", "merged"), math.nan]
        for name in "custom.screen", "annotate":
            rows[name] = [math.nan, *time_call(prepare_call, name, repeats=1)[:2], math.nan]
    return rows


def prepare_call(name: str) -> Callable[[], object]:
    """Return the call of `name`, a function that has no command."""
    adata = jaxgen.io.read_counts("counts.h5ad")
    if name == "annotate":
        return partial(jaxgen.annotate, adata, jaxgen.io.read_table("screen/features.tsv").reset_index())

    def score_state(total: "ArrayLike", state: "ArrayLike") -> object:
        return jaxgen.stats.variance_component_test(
            jaxgen.stats.fit_glm(jaxgen.stats.Poisson(), total), state
        )

    return partial(jaxgen.custom.screen, score_state, adata, adata.obsm["X_state"], quiet=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=[*SIZES], choices=SIZES)
    for method in SIZES:
        parser.add_argument(f"--{method}-peer", type=Path, help="an interpreter that can import that peer")
    args = vars(parser.parse_args())
    print_row("Command", *(f"{size}: command | cold | warm | peer" for size in ("Small", "Large")))
    print_row(*["---"] * 9)
    for method in args["methods"]:
        peer = args[f"{method}_peer"]
        tables = []
        for sizes, python in zip(SIZES[method], (peer, None if method in SLOW_PEERS else peer), strict=True):
            with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
                os.environ["JAX_COMPILATION_CACHE_DIR"] = f"{directory}/cache"
                tables.append(time_method(method, sizes, python))
        for name in tables[0]:
            print_row(f"`{name}`", *(f"{x:,.1f}".replace("nan", "") for table in tables for x in table[name]))


if __name__ == "__main__":
    main()
