import gc
import os
import re
from pathlib import Path

import jax
import pytest
from hypothesis import HealthCheck, settings
from typer.testing import CliRunner

from jaxgen.cli.main import app
from jaxgen.devices import select_cpu_options
from jaxgen.engine import compilation

settings.register_profile(
    "quick",
    max_examples=15,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def pytest_configure(config):
    """Most of the suite's time is tracing and compiling. The workers of pytest-xdist inherit these variables."""
    gc.set_threshold(50_000, 20, 1000)
    if not hasattr(config, "workerinput"):
        options = select_cpu_options(
            xla_cpu_use_fusion_emitters=False, xla_cpu_parallel_codegen_split_count=1
        )
        os.environ.setdefault("XLA_FLAGS", " ".join(f"--{k}={str(v).lower()}" for k, v in options.items()))
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The tests of a directory share compiled code and fixtures, so `--dist loadgroup` gives them to one worker."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(item.path.parent.name))


@pytest.fixture(scope="session", autouse=True)
def private_compile_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module", autouse=True)
def quick_compiling(request):
    """Most tests spend their time in LLVM's optimiser. A module that computes more than it compiles sets OPTIMISED."""
    jax.config.update("jax_disable_most_optimizations", not getattr(request.module, "OPTIMISED", False))


@pytest.fixture(scope="module", autouse=True)
def bounded_executables():
    """Each executable takes hundreds of memory maps. A process crashes at Linux's default limit of 65,530."""
    yield
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 30_000:
        compilation._start_compilation.cache_clear()
        jax.clear_caches()
        gc.collect()


@pytest.fixture(scope="session")
def shared():
    """The directory of public data sets and reference values."""
    directory = Path(os.environ.get("JAXGEN_TEST_DATA", Path(__file__).parents[2] / "shared"))
    if not (directory / "reference").is_dir():
        pytest.skip("the public test data are absent: set JAXGEN_TEST_DATA")
    return directory.absolute()


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """A function that runs a command in an empty directory, checks its exit status, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def run_command(command, *more, status=0):
        result = CliRunner().invoke(app, [*command.split(), *map(str, more)], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run_command


@pytest.fixture
def write_file(tmp_path):
    """A function that writes text or bytes to a relative path in the test's directory, and returns the path."""

    def write_content(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_content


@pytest.fixture
def run_examples(tmp_path, monkeypatch):
    """A function that executes the Python blocks of a page of the manual, and returns their variables."""
    monkeypatch.chdir(tmp_path)

    def execute_page(page):
        variables = {"__name__": __name__}
        text = (Path(__file__).parents[1] / "docs" / page).read_text("utf-8")
        for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
            exec(block, variables)
        return variables

    return execute_page
