import re
from pathlib import Path

import pytest


@pytest.mark.slow
def test_the_demo_finds_the_simulated_effects(cli):
    output = cli("demo")
    screens = re.findall(r"Found (\d+) of the (\d+) .* Other hits: (\d+)", output)
    assert len(screens) == 2
    for true_hits, affected, false_hits in (map(int, screen) for screen in screens):
        assert true_hits > affected / 2
        assert false_hits < 0.15 * true_hits
    found, planted = re.search(r"colocalises with (.*)\. The truth is (.*)\.", output).groups()
    assert found == planted
    links = re.findall(r'href="(.*?)"', Path("demo/report.html").read_text("utf-8"))
    assert len(links) == 5
    assert all(Path("demo", link).is_file() for link in links)
    assert "--force" in cli("demo", status=2)
