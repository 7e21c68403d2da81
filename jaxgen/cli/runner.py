"""What surrounds the library call of every command: execution options, the compile cache, and error messages."""

import logging
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from itertools import chain
from pathlib import Path
from typing import Any, NoReturn

import typer

import jaxgen
from jaxgen.errors import InputError
from jaxgen.messages import logger
from jaxgen.runs.checksums import prefetch_checksums

# `max_p`, `force=True` or `likelihood="gaussian"`.
_PARAMETER = re.compile(r'`(?P<name>\w+)(?:=(?:"(?P<text>[^`]*)"|(?P<value>[^`]*)))?`')


def execute_command(command: str, arguments: Mapping[str, Any], omitted: Collection[str]) -> None:
    """Run `command`, such as "eqtl interaction", with the parsed `arguments` of its command line.

    The `omitted` ones are not passed on, so that a follow-up command can inherit them.
    """
    # The inputs are hashed while the libraries are imported.
    values = chain.from_iterable(x if isinstance(x, list) else [x] for x in arguments.values())
    prefetch_checksums([value for value in values if isinstance(value, Path)])
    from jaxgen.commands import run_command
    from jaxgen.runs.manifest import parse_subset

    options: dict[str, Any] = {name: value for name, value in arguments.items() if name not in omitted}
    source = options.get("counts") or (options["model"] if isinstance(options.get("model"), Path) else None)
    with handle_input_errors(arguments, source), ExitStack() as stack:
        if "subset" in options:
            options["subset"] = parse_subset(options["subset"])
        if (shard := options.pop("shard", None)) is not None:
            stack.enter_context(jaxgen.engine.shard(*_parse_shard(shard)))
        if (memory := options.pop("memory", None)) is not None:
            stack.enter_context(jaxgen.engine.memory(_parse_gigabytes(memory)))
        workers = [x for name in ("workers", "scheduler") if (x := options.pop(name, None)) is not None]
        if len(workers) > 1:
            raise InputError("give either `workers` or `scheduler`, not both.")
        stack.enter_context(enable_compile_cache())
        if workers:
            stack.enter_context(jaxgen.engine.cluster(workers[0]))
        output_options = {name: options.pop(name, arguments[name]) for name in ("out", "force", "quiet")}
        run_command(command, options, **output_options)


@contextmanager
def handle_input_errors(parameters: Collection[str], source: Path | None = None) -> Iterator[None]:
    """Exit with status 2 and one message on invalid input. Messages show the command's `parameters` as flags.

    An error that names no file is attributed to `source`.
    """

    def rewrite_record(record: logging.LogRecord) -> bool:
        record.msg = format_flags(record.getMessage(), parameters)
        record.args = ()
        return True

    logger.addFilter(rewrite_record)
    try:
        yield
    except InputError as error:
        message = str(error) if error.source or not source else f"{source}: {error}"
        exit_with_error(format_flags(message, parameters))
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "RESOURCE_EXHAUSTED" not in str(error):  # XLA's MemoryError
            raise
        cause = str(error).partition("\n")[0]
        exit_with_error(
            f"out of memory ({cause}). Lower --memory or the model's size, or give the job more memory."
        )
    finally:
        logger.removeFilter(rewrite_record)


def format_flags(message: str, parameters: Collection[str]) -> str:
    """Return `message` with each of the `parameters` that it names in backticks written as a flag."""

    def format_flag(match: re.Match[str]) -> str:
        if match["name"] not in parameters:
            return "the counts" if match[0] == "`adata`" else match[0]
        flag = match["name"].replace("_", "-")
        value = match["text"] or match["value"]
        if value == "False":
            return f"--no-{flag}"
        return f"--{flag}" if value in (None, "True") else f"--{flag} {value}"

    return _PARAMETER.sub(format_flag, message)


def exit_with_error(message: str) -> NoReturn:
    """Print `message` and exit with status 2."""
    typer.echo(f"error: {message}", err=True)
    raise typer.Exit(2) from None


def enable_compile_cache() -> AbstractContextManager[None]:
    """Cache compiled code in the user's cache directory, unless JAX has been given another."""
    import jax

    from jaxgen.engine.trace_cache import enable_trace_cache

    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jaxgen")
    directory = os.environ.get("JAX_COMPILATION_CACHE_DIR", str(default))
    jax.config.update("jax_compilation_cache_dir", directory)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    # JAX also takes the URL of a bucket.
    is_enabled = directory and "://" not in directory and jax.config.values["jax_enable_compilation_cache"]
    return enable_trace_cache(Path(directory, "traces")) if is_enabled else nullcontext()


def _parse_shard(text: str) -> tuple[int, int]:
    if not (numbers := re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)):
        raise InputError(f"`shard` must be i/n, such as 3/10, not {text!r}.")
    return int(numbers[1]), int(numbers[2])


def _parse_gigabytes(text: str) -> float:
    if not (size := re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(?:([mgt])(?:i?b)?)?", text.strip().lower())):
        raise InputError(f"`memory` must be a size such as 16, 16G or 500M, not {text!r}.")
    return float(size[1]) * {"m": 1e-3, "t": 1e3}.get(size[2], 1)
