import numpy as np
import pandas as pd
import pgenlib
import pytest
from anndata import AnnData
from scipy import sparse

import jaxgen
from jaxgen.eqtl.reference_bias import ReferenceBias, infer_alt_share
from jaxgen.errors import InputError
from jaxgen.io.haplotypes import write_phased_vcf

NO_LAYERS = {"allele1": None, "allele2": None}


def get_haplotypes(genotypes):
    rows = np.arange(len(genotypes.variants))
    dosages, phases = genotypes.read(rows), genotypes.to_phases().read(rows)
    return np.stack([dosages + phases, dosages - phases], 1).astype(np.int32) // 2


def assert_same_results(actual, expected, columns=("mlog10p", "slope", "pval_allelic")):
    np.testing.assert_allclose(actual.pairs[[*columns]], expected.pairs[[*columns]], rtol=1e-6, atol=1e-9)


def test_a_phased_vcf_and_pgen_equal_the_haplotypes_in_memory(cohort, run, screen, tmp_path):
    genotypes = cohort.genotypes
    write_phased_vcf(genotypes, tmp_path / "g.vcf")
    alleles = get_haplotypes(genotypes).transpose(0, 2, 1).reshape(len(genotypes.variants), -1)
    with pgenlib.PgenWriter(
        bytes(tmp_path / "g.pgen"), 60, len(alleles), hardcall_phase_present=True
    ) as writer:
        writer.append_alleles_batch(np.ascontiguousarray(alleles), all_phased=True)
    columns = {"chrom": "#CHROM", "pos": "POS", "variant_id": "ID", "ref": "REF", "alt": "ALT"}
    genotypes.variants[[*columns]].rename(columns=columns).to_csv(tmp_path / "g.pvar", sep="\t", index=False)
    (tmp_path / "g.psam").write_text("\n".join(["#IID", *genotypes.donors]))
    for name in "g.vcf", "g.pgen":
        assert_same_results(run(genotypes=tmp_path / name), screen)


def test_separate_counts_are_matched_by_name(cohort, run, screen, tmp_path):
    shuffled = cohort.adata[::-1, ::-1]
    for layer in "allele1", "allele2":
        shuffled.to_df(layer).T.rename_axis("gene").to_csv(tmp_path / f"{layer}.csv")
    assert_same_results(run(allele1=tmp_path / "allele1.csv", allele2=tmp_path / "allele2.csv"), screen)
    assert_same_results(run(allelic_counts=shuffled.copy()), screen)


def test_counts_at_variants_are_oriented_and_summed(cohort, run, monkeypatch):
    """Each gene is counted at its last variant. Homozygous donors have reads there too, which must not be used."""
    adata = cohort.adata.copy()
    variants = cohort.genotypes.variants
    rows = pd.Index(variants.pos).get_indexer(cohort.annotation.end)
    phases = cohort.genotypes.to_phases().read(rows).T[adata.obs.donor.cat.codes]
    first, second = (adata.layers[name].toarray() for name in ("allele1", "allele2"))
    sites = AnnData(
        sparse.csr_array(first + second),
        adata.obs[[]],
        variants.iloc[rows].set_index("variant_id")[[]],
        layers={"allele1": sparse.csr_array(np.where(phases > 0, first, second))},
    )
    adata.layers.update(allele1=first * (phases != 0), allele2=second * (phases != 0))
    shares = []
    # The markers of the layers are inferred, so their allowance for reference bias could differ slightly.
    monkeypatch.setattr(ReferenceBias, "scale_shares", lambda _, x: shares.append(x.toarray()) or 0 * x)
    assert_same_results(run(allelic_counts=sites[::-1].copy(), **NO_LAYERS), run(adata=adata))
    has_reads = (first + second).reshape(60, 60, -1).any(1)
    np.testing.assert_allclose(shares[0], phases[::60] * has_reads)


@pytest.mark.slow
def test_counts_on_disk_equal_those_in_memory(cohort, run, screen, tmp_path):
    jaxgen.io.write_counts(cohort.adata, tmp_path / "counts.h5ad")
    with jaxgen.engine.memory(1e-4):
        assert_same_results(run(adata=tmp_path / "counts.h5ad"), screen)
        assert_same_results(run(allelic_counts=tmp_path / "counts.h5ad"), screen)


def test_the_markers_are_found_from_the_coverage():
    rng = np.random.default_rng(0)
    haplotypes = jaxgen.sim.draw_haplotypes(200, 100, rng, linkage=0.9).astype(np.int8)
    codes = haplotypes[:, 0] - haplotypes[:, 1]
    rates = np.array([0.3, 0.1])
    totals = rng.poisson(100, 200)
    assigned = rates @ abs(codes[[20, 70]])
    expected = rates @ codes[[20, 70]] / np.maximum(assigned, 1e-9)
    np.testing.assert_allclose(
        infer_alt_share(codes, rng.binomial(totals, assigned), totals), expected, atol=0.05
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"allele2": None}, "`allele2` as well as `allele1`"),
        ({"allele1": None}, "`allele1` as well as `allele2`"),
        ({"allele2": "allele1"}, "are both 'allele1'"),
        ({"allele2": "hap2"}, "there is no layer 'hap2'"),
        ({"model": "cellregmap"}, 'need `model="robust"`'),
        ({"permutations": 100}, "`permutations` is for total counts alone"),
        ({"likelihood": "gaussian", "size_factor": None}, "only be combined with raw counts"),
    ],
)
def test_invalid_options_are_refused(run, changes, message):
    with pytest.raises(InputError, match=message):
        run(**changes)


def test_unphased_genotypes_are_refused(cohort, run, tmp_path):
    path = tmp_path / "g.vcf"
    write_phased_vcf(cohort.genotypes, path)
    path.write_text(path.read_text().replace("|", "/"))
    with pytest.raises(InputError, match="100% of the heterozygous calls are not phased"):
        run(genotypes=path)
    dosages = get_haplotypes(cohort.genotypes).sum(1).T
    with pytest.raises(InputError, match="need phased `genotypes`"):
        run(genotypes=pd.DataFrame(dosages, cohort.genotypes.donors, cohort.genotypes.variants.variant_id))


def test_normalised_and_empty_layers_are_refused(cohort, run):
    adata = cohort.adata.copy()
    adata.layers["allele2"] = adata.layers["allele2"] / 3
    with pytest.raises(InputError, match=r"the layer 'allele2' is 0\.\d+ for feature 'gene0'"):
        run(adata=adata)
    adata.layers.update(allele1=0 * adata.X, allele2=0 * adata.X)
    with pytest.raises(InputError, match="no cell that is used has a read of either haplotype"):
        run(adata=adata)
