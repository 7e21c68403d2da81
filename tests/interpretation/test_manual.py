from pathlib import Path

import pytest

import jaxgen
from jaxgen.enrichment.results import ENRICHMENT_COLUMNS, NAME_COLUMNS
from jaxgen.eqtl.models.alleles.association import AllelicAssociationTest
from jaxgen.eqtl.models.variance import COMPONENTS
from jaxgen.prep.patterns import PATTERN_COLUMNS

DOCS = Path(__file__).parents[2] / "docs"


def test_the_manual_has_the_declared_descriptions():
    manual = "".join(path.read_text("utf-8") for path in DOCS.glob("*.md"))
    columns = (
        ENRICHMENT_COLUMNS | NAME_COLUMNS | COMPONENTS | PATTERN_COLUMNS | AllelicAssociationTest.columns
    )
    assert [name for name, meaning in columns.items() if f"| `{name}` | {meaning} |" not in manual] == []


@pytest.mark.parametrize("package", ["plot", "report", "eqtl", "io"])
def test_the_api_reference_has_every_public_name(package):
    page = (DOCS / f"api/{package}.md").read_text("utf-8")
    names = getattr(jaxgen, package).__all__
    assert [name for name in names if f"::: jaxgen.{package}.{name}\n" not in page] == []
