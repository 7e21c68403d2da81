"""Commands that read an earlier run: `effects` on a screen, and `merge` on shards."""

import json
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest

import jaxgen
from jaxgen import InputError

INPUTS = "counts.h5ad --genotypes genotypes.csv --annotation genes.csv --donor donor --context X_context"


@pytest.fixture
def screen(cli, cohort):
    cohort.adata.write_h5ad("counts.h5ad")
    cohort.annotation.to_csv("genes.csv", index=False)
    cohort.genotypes.to_csv("genotypes.csv")
    cli(f"eqtl interaction {INPUTS} --out screen")
    return Path("screen").absolute()


@pytest.mark.slow
def test_effects_of_a_run_are_those_of_its_inputs(cli, screen, monkeypatch):
    genes = pd.read_table(screen / "genes.tsv")
    genes[genes.qval < 0.05].to_csv("hits.csv", index=False)
    cli(f"eqtl effects {INPUTS} --pairs hits.csv --out repeated")
    expected = anndata.read_h5ad("repeated/effects.h5ad")
    monkeypatch.chdir("repeated")
    cli("eqtl effects ../screen --out follow-up")
    actual = anndata.read_h5ad("follow-up/effects.h5ad")
    assert actual.var_names.tolist() == expected.var_names.tolist()
    np.testing.assert_array_equal(actual.X, expected.X)


@pytest.mark.slow
def test_an_option_given_at_its_default_overrides_the_run(cli, screen):
    cli(f"eqtl interaction {INPUTS} --maf 0.1 --seed 3 --kinship none --out screen --force")
    cli("eqtl effects screen --maf 0.05 --kinship auto --out effects")
    arguments = json.loads(Path("effects/run.json").read_text())["arguments"]
    assert [arguments[name] for name in ("maf", "kinship", "seed")] == [0.05, "auto", 3]


def test_a_follow_up_protects_its_run(cli, screen):
    assert "would overwrite it" in cli("eqtl effects screen --out screen --force", status=2)
    assert "Raise --fdr, or list --pairs" in cli("eqtl effects screen --fdr 1e-99 --out other", status=2)
    Path("genes.csv").write_text("changed")
    assert "genes.csv: this input of `eqtl interaction` has changed" in cli(
        "eqtl effects screen --out other", status=2
    )


def test_a_run_on_data_in_memory_cannot_stand_for_them(run, tmp_path):
    run(out=tmp_path)
    with pytest.raises(InputError, match="AnnData in memory"):
        jaxgen.eqtl.effects(tmp_path)


def test_merged_shards_equal_the_screen(cli, screen):
    for number in 1, 2:
        cli(f"eqtl interaction {INPUTS} --shard {number}/2 --out {number}")
    cli("merge 1 2 --out merged")
    pd.testing.assert_frame_equal(
        *(pd.read_parquet(f"{name}/pairs.parquet") for name in ("screen", "merged"))
    )
    assert Path("merged/genes.tsv").read_text() == (screen / "genes.tsv").read_text()
    assert Path("merged/report.html").exists()


def test_shards_merge_without_the_options_of_other_commands(cli, screen):
    for flags in "--out whole", "--shard 1/2 --out 1", "--shard 2/2 --out 2":
        cli(f"eqtl variance screen --fdr 0.9 {flags}")
    cli("merge 1 2 --out merged")
    assert Path("merged/variance.tsv").read_text() == Path("whole/variance.tsv").read_text()


@pytest.mark.parametrize("release", ["0.3.0", "0.4.0"])
def test_effects_reads_the_run_of_an_earlier_release(release, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1] / "released")
    genes = pd.read_table(f"{release}/eqtl-interaction/genes.tsv").dropna(subset="qval")
    effects = jaxgen.eqtl.effects(f"{release}/eqtl-interaction", fdr=1, quiet=True)
    assert effects.var.variant_id.tolist() == genes.variant_id.tolist()
    assert effects.uns["context_names"].tolist() == ["context"]
