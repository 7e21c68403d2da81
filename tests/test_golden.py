"""Every command reproduces its golden outputs: the tables and matrices in tests/golden/<case id>.json.

The cases use only the command line and read its files with pandas and anndata, so they depend on no internal name.
Each command runs at most once, when a case first needs it. `-k eqtl` selects the cases of one method.

After an intended change of the results, regenerate the golden files of the selected cases and review the diff:

    JAXGEN_UPDATE_GOLDEN=1 pytest tests/test_golden.py

File names, shapes, column names, their order, integers and text must be equal; floats must agree within the case's
tolerance. Large tables are thinned by a fixed stride, and matrices are flattened first. Of run.json, only `command`
and `files` are compared; report.html and model/ must only exist (tests/test_released.py covers saved models).
"""

import contextlib
import json
import math
import os
import re
from pathlib import Path
from typing import NamedTuple

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from typer.testing import CliRunner

import jaxgen
from jaxgen.cli.main import app

pytestmark = pytest.mark.slow

GOLDEN_DIRECTORY = Path(__file__).with_name("golden")
MAX_TABLE_ROWS = 60
MAX_MATRIX_ENTRIES = 100


class Tolerance(NamedTuple):
    """A float may differ by `relative` times its expected value, plus `scaled` times its column's largest magnitude."""

    relative: float
    scaled: float


FLOAT64 = Tolerance(relative=1e-6, scaled=1e-9)
FLOAT32 = Tolerance(relative=1e-3, scaled=1e-3)
# The smallest p-values matter most, so these columns get no tolerance from their largest value.
P_VALUE_COLUMN = re.compile(r"[pq](val)?(_.+)?")


class Case(NamedTuple):
    """`{name}` in `command` is the output directory of the case, or the derived input, with that name."""

    command: str
    tolerance: Tolerance = FLOAT64


ALLELIC = "{simulate-allelic}/counts.h5ad"
GENOTYPES = "--genotypes {simulate-eqtl}/genotypes.tsv"
ANNOTATION = "--annotation {simulate-eqtl}/annotation.tsv"
PAIRS = "--pairs {simulate-eqtl}/truth.tsv"
EQTL = f"{{simulate-eqtl}}/counts.h5ad {GENOTYPES} --donor donor"
EQTL_SUPPLIED = f"{EQTL} --context X_context --as-given"
TYPED = f"{EQTL} {ANNOTATION}".replace("simulate-eqtl", "simulate-types")
PHASED = (
    "{simulate-haplotypes}/counts.h5ad --genotypes {simulate-haplotypes}/genotypes.vcf --donor donor "
    "--context X_context --annotation {simulate-haplotypes}/annotation.tsv --allele1 allele1 --allele2 allele2"
)
STATES = "{simulate-states}/counts.h5ad"
LIVI = "{simulate-livi}/counts.h5ad"
TRAINING = "--latent 3 --hidden 8 --epochs 2 --batch-size 32"
PATHWAYS = "{simulate-pathways}/expression.h5ad"
FACTORS = "--gene-sets {simulate-pathways}/sets.gmt --min-genes 5 --dense 1 --iterations 20 --tolerance 1e-12"

CASES = {
    "simulate-allelic": Case(
        "simulate allelic --cells 240 --features 12 --dims 2 --clusters 3 --coverage 0.6 --depth 3 --affected 0.5 "
        "--variance 1 --donors 4 --donor-variance 0.1 --keep-rates --seed 1"
    ),
    "simulate-eqtl": Case(
        "simulate eqtl --donors 30 --cells 12 --genes 60 --contexts 2 --variants 3 --affected 0.1 --variance 0.5 "
        "--seed 2"
    ),
    "simulate-types": Case(
        "simulate eqtl --donors 40 --cells 24 --genes 60 --contexts 2 --variants 3 --cell-types 4 --cases 0.4 "
        "--by cell_type --variance 0.5 --seed 6"
    ),
    "simulate-haplotypes": Case(
        "simulate eqtl --donors 30 --cells 30 --genes 60 --contexts 2 --variants 60 --affected 0.1 --variance 0.5 "
        "--allelic 0.4 --reference-bias 0.53 --phase-errors 0.05 --seed 7"
    ),
    "simulate-states": Case("simulate states --cells 120 --features 100 --reads 200 --seed 3"),
    "simulate-livi": Case(
        "simulate livi --cells 360 --donors 30 --genes 40 --factors 3 --causal 2 --controls 2 --variance 0.3 "
        "--cell-types 2 --density 0.4 --reads 400 --seed 4"
    ),
    "simulate-pathways": Case(
        "simulate pathways --cells 40 --genes 100 --active 2 --inactive 1 --confounders 1 --missing 0.1 "
        "--spurious 0.1 --noise 0.3 --dropout 0.5 --level 4 --seed 5"
    ),
    "allelic-screen-default": Case(f"allelic screen {ALLELIC}", FLOAT32),
    "allelic-screen-donor-covariates": Case(
        f"allelic screen {ALLELIC} --state X_state --donor donor --covariates cluster"
    ),
    "allelic-screen-binomial": Case(
        f"allelic screen {ALLELIC} --state X_state --donor none --likelihood binomial --base-rate 0.5 --check"
    ),
    "allelic-screen-unphased": Case(f"allelic screen {ALLELIC} --state X_state --donor donor --unphased"),
    "allelic-screen-rbf": Case(f"allelic screen {ALLELIC} --state X_state --donor donor --kernel rbf"),
    "allelic-rates-linear": Case(
        f"allelic rates {ALLELIC} --state X_state --features {{allelic-screen-binomial}}"
    ),
    "allelic-rates-rbf": Case(
        f"allelic rates {ALLELIC} --state X_state --features feature0,feature1,feature2 --kernel rbf --inducing 8"
    ),
    "allelic-groups": Case(f"allelic groups {ALLELIC} --by cluster"),
    "allelic-merge": Case("merge {shard-1} {shard-2}"),
    "eqtl-interaction-robust-poisson": Case(f"eqtl interaction {EQTL} {ANNOTATION} --context X_context"),
    "eqtl-interaction-default-context": Case(f"eqtl interaction {EQTL} {PAIRS}", FLOAT32),
    "eqtl-interaction-robust-gaussian": Case(
        f"eqtl interaction {EQTL_SUPPLIED} {ANNOTATION} --likelihood gaussian"
    ),
    "eqtl-interaction-cellregmap": Case(f"eqtl interaction {EQTL_SUPPLIED} {PAIRS} --model cellregmap"),
    "eqtl-interaction-structlmm": Case(f"eqtl interaction {EQTL_SUPPLIED} {PAIRS} --model structlmm"),
    "eqtl-interaction-multi-env": Case(f"eqtl interaction {EQTL_SUPPLIED} {PAIRS} --model multi-env"),
    "eqtl-association-cells": Case(f"eqtl association {EQTL} {ANNOTATION} --context X_context"),
    "eqtl-association-bulk": Case(f"eqtl association {{bulk.tsv}} {GENOTYPES} {ANNOTATION}"),
    "eqtl-association-cellregmap": Case(f"eqtl association {EQTL_SUPPLIED} {PAIRS} --model cellregmap"),
    "eqtl-association-trans": Case(
        f"eqtl association {{bulk.tsv}} {GENOTYPES} {ANNOTATION} --trans --max-p 0.01"
    ),
    "eqtl-association-groups": Case(
        f"eqtl association {TYPED} --by cell_type --context X_context --permutations 100", FLOAT32
    ),
    "eqtl-interaction-groups": Case(f"eqtl interaction {TYPED} --context cell_type,disease"),
    "eqtl-effects-robust": Case(f"eqtl effects {EQTL} {PAIRS} --context X_context"),
    "eqtl-effects-cellregmap": Case(f"eqtl effects {EQTL_SUPPLIED} {PAIRS} --model cellregmap"),
    "eqtl-association-alleles": Case(f"eqtl association {PHASED}"),
    "eqtl-interaction-alleles": Case(f"eqtl interaction {PHASED}"),
    "eqtl-interaction-rbf": Case(f"eqtl interaction {EQTL_SUPPLIED} {PAIRS} --kernel rbf"),
    "eqtl-variance": Case(f"eqtl variance {EQTL} {PAIRS} --context X_context"),
    "eqtl-finemap": Case("eqtl finemap {eqtl-association-alleles} --fdr 0.2", FLOAT32),
    "eqtl-coloc": Case("eqtl coloc {eqtl-finemap} --gwas {gwas.tsv}", FLOAT32),
    "enrich-hits": Case("enrich {eqtl-association-cells} --gene-sets {simulate-pathways}/sets.gmt --fdr 0.5"),
    "enrich-loadings": Case("enrich {livi-fit} --gene-sets {simulate-pathways}/sets.gmt", FLOAT32),
    "states-fit-scvi": Case(f"states fit {STATES} --model scvi --batch batch {TRAINING}", FLOAT32),
    "states-fit-ldvae": Case(f"states fit {STATES} --model ldvae --likelihood zinb {TRAINING}", FLOAT32),
    "states-fit-atac": Case(f"states fit {STATES} --model atac --time stage {TRAINING}", FLOAT32),
    "states-fit-pca": Case(f"states fit {STATES} --model pca --latent 3", FLOAT32),
    "states-fit-lsi": Case(f"states fit {STATES} --model lsi --latent 3", FLOAT32),
    "states-embed-scvi": Case(f"states embed {{states-fit-scvi}} {STATES} --denoise", FLOAT32),
    "states-embed-atac": Case(f"states embed {{states-fit-atac}} {STATES} --denoise", FLOAT32),
    "states-embed-lsi": Case(f"states embed {{states-fit-lsi}} {STATES}", FLOAT32),
    "livi-fit": Case(f"livi fit {LIVI} --donor donor --covariates cell_type {TRAINING}", FLOAT32),
    "livi-associate": Case("livi associate {livi-fit} --genotypes {simulate-livi}/genotypes.tsv", FLOAT32),
    "livi-embed": Case("livi embed {livi-fit} {new-donors.h5ad}", FLOAT32),
    "pathways-fit-gaussian": Case(f"pathways fit {PATHWAYS} {FACTORS}", FLOAT32),
    "pathways-fit-hurdle": Case(f"pathways fit {PATHWAYS} {FACTORS} --noise hurdle --sparse 0", FLOAT32),
    "pathways-fit-poisson": Case(
        f"pathways fit {LIVI} {FACTORS} --noise poisson --sparse 0 --covariates cell_type", FLOAT32
    ),
    "pathways-embed-gaussian": Case(
        f"pathways embed {{pathways-fit-gaussian}} {PATHWAYS} --remove dense", FLOAT32
    ),
    "pathways-embed-hurdle": Case(f"pathways embed {{pathways-fit-hurdle}} {PATHWAYS} --impute", FLOAT32),
    "pathways-embed-poisson": Case(f"pathways embed {{pathways-fit-poisson}} {LIVI} --impute", FLOAT32),
}


def write_bulk_expression(path):
    """Write the log of each donor's total counts, with one row a donor."""
    adata = anndata.read_h5ad(ensure_output("simulate-eqtl") / "counts.h5ad")
    totals = adata.to_df().groupby(adata.obs["donor"], observed=True).sum()
    np.log1p(totals).to_csv(path, sep="\t", float_format="%.6f")


def write_new_donors(path):
    """Write the cells of the LIVI fit, with two donors renamed so that the model does not know them."""
    adata = anndata.read_h5ad(ensure_output("simulate-livi") / "counts.h5ad")
    adata.obs["donor"] = adata.obs["donor"].cat.rename_categories({"donor0": "new0", "donor1": "new1"})
    adata.write_h5ad(path)


def write_gwas(path):
    """Write a GWAS that shares the eQTL of the phased simulation."""
    directory = ensure_output("simulate-haplotypes")
    causal = dict.fromkeys(pd.read_table(directory / "truth.tsv").variant_id, 9)
    jaxgen.eqtl.simulate_gwas(directory / "genotypes.vcf", causal).to_csv(path, sep="\t", index=False)


def write_shard(path):
    """Run the shard of an allelic screen whose number ends the name of `path`."""
    run_command(f"{CASES['allelic-screen-donor-covariates'].command} --shard {path.name[-1]}/2", path)


DERIVED_INPUTS = {
    "bulk.tsv": write_bulk_expression,
    "gwas.tsv": write_gwas,
    "new-donors.h5ad": write_new_donors,
    "shard-1": write_shard,
    "shard-2": write_shard,
}


def run_command(template, output_directory):
    command = re.sub(r"\{(.+?)\}", lambda match: str(ensure_output(match[1])), template)
    result = CliRunner().invoke(
        app, [*command.split(), "--out", str(output_directory)], catch_exceptions=False
    )
    assert result.exit_code == 0, result.output


def ensure_output(name):
    """Return the path of a case's output directory or of a derived input, and create it on first use."""
    path = Path(name)
    if name in DERIVED_INPUTS:
        if not path.exists():
            DERIVED_INPUTS[name](path)
    elif not (path / "run.json").exists():
        run_command(CASES[name].command, path)
    return path


def thin_values(values, max_count):
    """Return at most `max_count` values. The stride is coprime to the length, so it visits every column of a matrix."""
    stride = max(1, math.ceil(len(values) / max_count))
    while values and math.gcd(stride, len(values)) > 1:
        stride += 1
    return values[::stride]


def encode_value(value):
    """Convert a value to JSON: a missing one to None, and a float to 9 significant digits."""
    if pd.isna(value):
        return None
    if isinstance(value, float):
        return float(f"{value:.9g}") if math.isfinite(value) else str(value)
    return value


def summarise_table(name, table):
    yield f"{name}:shape", list(table.shape)
    yield f"{name}:columns", list(table.columns)
    for column, values in table.items():
        yield f"{name}/{column}", thin_values(values.tolist(), MAX_TABLE_ROWS)


def summarise_matrix(name, matrix):
    if isinstance(matrix, pd.DataFrame):
        yield f"{name}:columns", list(matrix.columns)
    matrix = matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)
    yield f"{name}:shape", list(matrix.shape)
    yield name, thin_values(matrix.ravel().tolist(), MAX_MATRIX_ENTRIES)


def summarise_anndata(name, adata):
    yield from summarise_table(f"{name}/obs", adata.obs.reset_index(names="_index"))
    yield from summarise_table(f"{name}/var", adata.var.reset_index(names="_index"))
    if adata.X is not None:
        yield from summarise_matrix(f"{name}/X", adata.X)
    for group in "layers", "obsm", "varm":
        matrices = getattr(adata, group)
        for key in sorted(filter(None, matrices)):  # newer anndata lists X as the layer None
            yield from summarise_matrix(f"{name}/{group}/{key}", matrices[key])


def summarise_run(directory):
    """Yield a key and a list of values for each column, matrix and shape in the files of a run directory."""
    record = json.loads((directory / "run.json").read_text("utf-8"))
    yield "run.json/command", [record["command"]]
    yield "run.json/files", record["files"]
    names = sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())
    assert names == sorted([*record["files"], "run.json"])
    for name in names:
        path = directory / name
        if path.suffix == ".tsv":
            yield f"{name}:missing", list_missing_markers(path)
            yield from summarise_table(name, pd.read_csv(path, sep="\t"))
        elif path.suffix == ".parquet":
            table = pd.read_parquet(path)
            has_index = table.index.name is not None
            yield from summarise_table(name, table.reset_index(drop=not has_index))
        elif path.suffix == ".h5ad":
            yield from summarise_anndata(name, anndata.read_h5ad(path))
        elif path.suffix in (".gmt", ".vcf"):
            yield name, thin_values(path.read_text("utf-8").splitlines(), MAX_TABLE_ROWS)
        else:
            assert name in ("run.json", "report.html", "model/model.json", "model/arrays.npz")


def list_missing_markers(path):
    """Return the texts that stand for missing values in a .tsv file, which parsing would hide."""
    texts = pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False).to_numpy()
    return sorted(set(texts[pd.read_csv(path, sep="\t").isna().to_numpy()]))


def find_differences(key, actual_values, expected_values, tolerance):
    """Yield a message for each value under `key` that differs by more than `tolerance`."""
    if len(actual_values) != len(expected_values):
        yield f"{key}: {actual_values}, expected {expected_values}"
        return
    scale = max((abs(value) for value in expected_values if isinstance(value, float)), default=0)
    absolute = 0 if P_VALUE_COLUMN.fullmatch(key.rpartition("/")[2]) else tolerance.scaled * scale
    for index, (actual, expected) in enumerate(zip(actual_values, expected_values, strict=True)):
        if isinstance(expected, float) and type(actual) in (int, float):
            is_equal = abs(actual - expected) <= tolerance.relative * abs(expected) + absolute
        else:
            is_equal = actual == expected and type(actual) is type(expected)
        if not is_equal:
            yield f"{key}[{index}]: {actual!r}, expected {expected!r}"


def write_golden_file(path, summary):
    """Write one line for each key, so that a diff names the columns that changed."""
    lines = (f"{json.dumps(key)}:{json.dumps(x, separators=(',', ':'))}" for key, x in summary.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


@pytest.fixture(scope="module")
def working_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("golden")


@pytest.mark.parametrize("case_id", CASES)
def test_command_reproduces_golden_outputs(case_id, working_directory):
    with contextlib.chdir(working_directory):
        entries = summarise_run(ensure_output(case_id))
        actual = {key: [encode_value(value) for value in values] for key, values in entries}
    golden_path = GOLDEN_DIRECTORY / f"{case_id}.json"
    if os.environ.get("JAXGEN_UPDATE_GOLDEN") == "1":
        write_golden_file(golden_path, actual)
    expected = json.loads(golden_path.read_text("utf-8"))
    assert list(actual) == list(expected)
    differences = [
        message
        for key in expected
        for message in find_differences(key, actual[key], expected[key], CASES[case_id].tolerance)
    ]
    assert not differences, f"{len(differences)} values differ:\n" + "\n".join(differences[:20])


def test_golden_files_match_case_ids():
    assert sorted(path.stem for path in GOLDEN_DIRECTORY.glob("*.json")) == sorted(CASES)
