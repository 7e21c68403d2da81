"""`rates` and `groups` on a screen's run directory, in place of its inputs."""

from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest

import jaxgen
from jaxgen import InputError
from jaxgen.allelic import groups, rates, screen
from jaxgen.allelic.scan import GroupScan, RateScan
from jaxgen.matrix import column_chunks

pytestmark = pytest.mark.usefixtures("cli", "skip_reports")

RELEASED_DIRECTORY = Path(__file__).parents[1] / "released"
OPTIONS = {"donor": "person", "covariates": "age", "subset": {"is_used": ["yes"]}, "min_cells": 5}
FDR = 0.6


@pytest.fixture
def screen_table(adata, cli):
    """The result of a screen in the directory "run", whose counts, state and obs are separate files."""
    adata.obs = adata.obs.rename(columns={"donor": "person"}).assign(is_used=["no"] * 2 + ["yes"] * 118)
    adata.to_df().to_csv("total.csv")
    adata.to_df("allele1").to_csv("allele1.csv")
    adata.obs.to_csv("cells.csv")
    pd.DataFrame(adata.obsm["X_state"], adata.obs_names, [*"xyz"]).to_csv("state.csv")
    cli(
        "allelic screen total.csv --allele1 allele1.csv --obs cells.csv --state state.csv --tests het "
        "--donor person --covariates age --subset is_used=yes --min-cells 5 --out run"
    )
    table = pd.read_csv("run/features.tsv", sep="\t")
    assert 0 < (table.q_het < FDR).sum() < len(table)
    return table


def assert_same_rates(actual, expected):
    assert actual.var_names.tolist() == expected.var_names.tolist()
    np.testing.assert_allclose(
        [actual.X, actual.layers["sd"]], [expected.X, expected.layers["sd"]], rtol=1e-5
    )


def test_rates_of_a_run_equal_those_of_its_inputs(adata, screen_table):
    expected = rates(adata, "X_state", features=screen_table, fdr=FDR, **OPTIONS)
    assert_same_rates(rates("run", fdr=FDR), expected)


def test_groups_of_a_run_equal_those_of_its_inputs(adata, screen_table, cli):
    cli(f"allelic groups run --by cluster --fdr {FDR} --out groups")
    expected = groups(adata, "cluster", features=screen_table, fdr=FDR, **OPTIONS)
    pd.testing.assert_frame_equal(pd.read_csv("groups/groups.tsv", sep="\t"), expected, check_dtype=False)


def test_a_run_works_from_another_working_directory(screen_table, monkeypatch):
    expected = rates("run", fdr=FDR)
    Path("other").mkdir()
    monkeypatch.chdir("other")
    assert_same_rates(rates("../run", fdr=FDR), expected)


def test_features_override_the_hits(screen_table):
    assert rates("run", features="feature7,feature2").var_names.tolist() == ["feature7", "feature2"]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", [3, "binomial", 5, 4, "none"]),
        ("--degree 2 --min-cells 7 --donor donor", [2, "binomial", 7, 4, "donor"]),
        (
            "--degree 1 --likelihood beta-binomial --min-cells 10 --seed 0",
            [1, "beta-binomial", 10, 0, "none"],
        ),
    ],
    ids=["inherited", "other values", "default values"],
)
def test_an_option_overrides_that_of_the_screen(adata, cli, monkeypatch, flags, expected):
    jaxgen.io.write_counts(adata, "counts.h5ad")
    options = {"degree": 3, "likelihood": "binomial", "min_cells": 5, "seed": 4, "donor": "none"}
    screen("counts.h5ad", "age", tests="hom", base_rate=0.5, **options, out="run")
    calls = []
    monkeypatch.setattr("jaxgen.allelic.api.run_rates", lambda _, options, **__: calls.append(options))
    cli(f"allelic rates run {flags} --out rates")
    assert [getattr(calls[0], name) for name in options] == expected


@pytest.mark.parametrize("name", ["total.csv", "allele1.csv", "cells.csv", "state.csv"])
def test_a_changed_input_is_refused(screen_table, cli, name):
    with Path(name).open("a") as file:
        file.write("\n")
    assert f"{name}: this input of `allelic screen` has changed" in cli(
        "allelic rates run --out rates", status=2
    )
    assert not Path("rates").exists()


def test_a_run_is_not_overwritten_by_its_follow_up(screen_table, cli):
    assert "would overwrite it" in cli("allelic groups run --by cluster --out run --force", status=2)


def test_a_run_of_another_command_is_refused(cli):
    cli("simulate allelic --cells 20 --features 2 --out simulation")
    assert "a run of 'simulate allelic'" in cli("allelic rates simulation --out rates", status=2)


def test_a_run_of_counts_in_memory_is_refused(adata):
    screen(adata, "X_state", tests="het", out="run")
    with pytest.raises(InputError, match="AnnData in memory"):
        rates("run")


@pytest.mark.slow
def test_phasing_options_are_inherited(adata, write_vcf, monkeypatch):
    adata.layers = {"B6": adata.layers["allele1"], "CAST": adata.X - adata.layers["allele1"]}
    jaxgen.io.write_counts(adata, "counts.h5ad")
    write_vcf([(5, "A G", "1|0 0|1 1|1")], "part0.vcf")
    write_vcf([(7, "A G", "0|1 0|1 1|0")], "part1.vcf")
    pairs = pd.DataFrame({"phenotype_id": ["feature3", "feature1"], "variant_id": ["rs5", "rs7"]})
    pairs.to_csv("pairs.csv", index=False)
    options = {"allele1": "B6", "allele2": "CAST", "genotypes": "part*.vcf", "pairs": "pairs.csv"}
    screen("counts.h5ad", tests="hom", base_rate=0.5, **options, out="run")
    expected = groups(adata, "cluster", **options)
    Path("other").mkdir()
    monkeypatch.chdir("other")
    pd.testing.assert_frame_equal(groups("../run", "cluster", fdr=1), expected)
    overridden = groups("../run", "cluster", fdr=1, pairs=pairs.assign(variant_id="rs7"))
    assert {*overridden.variant_id} == {"rs7"}


@pytest.mark.slow
@pytest.mark.parametrize("release", ["0.3.0", "0.4.0"])
def test_runs_of_earlier_releases_are_followed_up(release, monkeypatch):
    # Those releases did not record the working directory, to which their inputs are relative.
    monkeypatch.chdir(RELEASED_DIRECTORY)
    run = f"{release}/allelic-screen"
    expected = rates("inputs/allelic.h5ad", "X_state", features=run)
    assert expected.var_names.tolist() == ["feature0", "feature1", "feature3"]
    assert_same_rates(rates(run), expected)


@pytest.mark.parametrize(
    ("command", "scan_type"),
    [("rates", RateScan), pytest.param("groups --by cluster", GroupScan, marks=pytest.mark.slow)],
)
def test_merged_shards_equal_the_unsharded_run(screen_table, cli, monkeypatch, command, scan_type):
    monkeypatch.setattr(column_chunks, "TASK_FEATURES", 2)
    command = f"allelic {command} run --fdr {FDR}"
    cli(f"{command} --out expected")
    for number in 1, 2:
        cli(f"{command} --shard {number}/2 --out shard{number}")
    assert not Path("shard1/run.json").exists()
    monkeypatch.setattr(scan_type, "compute_batch", None)
    Path("other").mkdir()
    monkeypatch.chdir("other")
    cli("merge ../shard1 ../shard2 --out merged")
    (table,) = Path("../expected").glob("*.tsv")
    assert Path("merged", table.name).read_text() == table.read_text()
    for path in Path("../expected").glob("*.h5ad"):
        assert_same_rates(anndata.read_h5ad(Path("merged", path.name)), anndata.read_h5ad(path))
