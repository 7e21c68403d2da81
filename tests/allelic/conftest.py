import numpy as np
import pytest

import jaxgen


@pytest.fixture
def adata():
    """A small study with dense counts, which are easy to edit."""
    adata = jaxgen.allelic.simulate(
        cells=120, features=12, dims=3, coverage=0.8, depth=4, donors=3, affected=0.5
    )
    adata.X = adata.X.toarray()
    adata.layers["allele1"] = adata.layers["allele1"].toarray()
    adata.obs["age"] = np.random.default_rng(0).normal(size=120).round(3)
    return adata


@pytest.fixture
def write_vcf(write_file):
    """A function that writes a VCF of the study's donors. A record is a position, "REF ALT", and the three calls."""

    def write_records(records, name="g.vcf", fields="GT"):
        header = (
            "##fileformat=VCFv4.2\n##contig=<ID=chr1>\n"
            '##FORMAT=<ID=GT,Number=1,Type=String,Description="">\n'
            '##FORMAT=<ID=PS,Number=1,Type=Integer,Description="">\n'
        )
        lines = ["#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT donor0 donor1 donor2"]
        lines += [f"chr1 {pos} rs{pos} {alleles} . . . {fields} {calls}" for pos, alleles, calls in records]
        return write_file(name, header + "\n".join(lines).replace(" ", "\t") + "\n")

    return write_records


@pytest.fixture
def skip_reports(monkeypatch):
    """Leave report.html empty, because plotting takes most of the time of a small command."""
    monkeypatch.setattr("jaxgen.report.reporter.CommandReporter.render_report", lambda *_: "")
