"""One call of a command: its configuration, manifest, output directory, checkpoint and stage times."""

import pathlib
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from enum import Enum, auto
from importlib.metadata import version
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import pandas as pd
from anndata import AnnData

from jaxgen.engine.config import ExecutionConfig, get_config
from jaxgen.engine.progress import track_progress
from jaxgen.errors import InputError, format_names
from jaxgen.io.formats import Path
from jaxgen.messages import logger, record_messages
from jaxgen.runs.checkpoint import (
    Checkpoint,
    CheckpointState,
    has_checkpoint,
    list_changed_inputs,
    read_checkpoint_state,
)
from jaxgen.runs.checksums import compute_checksums
from jaxgen.runs.counts_file import CountsFile, CountsSource
from jaxgen.runs.directory import REPORT, Files, OutputDirectory
from jaxgen.runs.fingerprint import compute_fingerprint
from jaxgen.runs.manifest import Manifest, create_manifest
from jaxgen.runs.options import Options

Result = TypeVar("Result")


class Reporter(Protocol):
    """Renders the report of a command. The methods cannot import `report`, which lies above them."""

    plot: str | None
    """The annotations of the cells to show, joined by commas."""

    def set_cells(self, adata: AnnData) -> None:
        """Keep the annotations of `adata`, or raise InputError before any work if it lacks those of `plot`."""

    def render_report(self, result: Any) -> str:
        """Return the HTML page of `result`."""


class ReportedOutput(NamedTuple):
    """An output `directory` that also gets the report.html of a `reporter`."""

    directory: Path
    reporter: Reporter


Out: TypeAlias = Path | ReportedOutput | None
"""What a command accepts as its `out`."""


class Resume(Enum):
    """What a command stores in its checkpoint."""

    TASKS = auto()
    """The finished tasks of a screen, which can also be divided into shards."""
    TRAINING = auto()
    NOTHING = auto()


@dataclass
class RunSession:
    """An open run, as `open_run` yields it.

    Attributes:
        config: How the run is executed.
        manifest: The content of run.json so far. A command may add keys.
        source: The counts that the command was given, if it takes any.
        output: The output directory, or None if the result stays in memory.
        checkpoint: Where progress is stored, or None.
        reporter: The renderer of report.html, or None.
        quiet: Whether messages and progress bars are hidden.
        start_time: The value of `time.perf_counter` when the run was opened.
    """

    config: ExecutionConfig
    manifest: Manifest
    source: CountsSource | None
    output: OutputDirectory | None
    checkpoint: Checkpoint | None
    reporter: Reporter | None
    quiet: bool
    start_time: float

    def read_counts(
        self,
        *,
        layer: str | None = None,
        label_columns: Iterable[str | None] = (),
        default_type: str = "genes",
        detect_orientation: bool = False,
    ) -> AnnData:
        """Open `source` if it is a file.

        Args:
            layer: The layer that will be used. "raw" selects `.raw`.
            label_columns: The columns of an obs table that are text even if they look like numbers.
            default_type: The features to read from a file with several types, unless the user chose one.
            detect_orientation: Transpose a table whose ids show its rows to be features, and do not refuse it.

        Returns:
            Cells by features.
        """
        adata = self.source
        if isinstance(adata, CountsFile):
            adata = adata.read_counts(
                layer=layer,
                label_columns=label_columns,
                default_type=default_type,
                detect_orientation=detect_orientation,
            )
        self.register_cells(adata)
        return adata

    def register_cells(self, adata: AnnData) -> None:
        """Give the reporter the cells' annotations. `read_counts` calls this.

        Args:
            adata: The opened counts.
        """
        if self.reporter is not None:
            self.reporter.set_cells(adata)

    @contextmanager
    def time_stage(self, name: str) -> Iterator[None]:
        """Record the duration of a `with` block in the manifest.

        Args:
            name: Its key under "seconds".
        """
        start_time = time.perf_counter()
        yield
        self.manifest["seconds"][name] = round(time.perf_counter() - start_time, 3)

    def track_progress(self, label: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
        """Show a progress bar during a `with` block, unless the run is quiet.

        Args:
            label: The text beside the bar.
            total: The number of steps.

        Returns:
            A context manager that yields a function to call with the number of finished steps.
        """
        return track_progress(None if self.quiet else label, total)

    def publish_result(self, result: Result, create_files: Callable[[], Files], summary: str = "") -> Result:
        """Finish the run: write its files, its report and its manifest, and log a summary.

        Args:
            result: What the command returns. A DataFrame gets the manifest as `attrs["run"]`, and an AnnData
                as `uns["run"]`.
            create_files: Returns the result files. It is called only if there is an output directory.
            summary: The main finding, in a sentence or a few lines.

        Returns:
            `result`.
        """
        if self.output is not None:
            self.output.write_files(create_files())
        if isinstance(result, pd.DataFrame):
            result.attrs["run"] = self.manifest
        elif isinstance(result, AnnData):
            result.uns["run"] = self.manifest
        if self.output is not None and self.reporter is not None:
            self.output.write_files({REPORT: self.reporter.render_report(result)})
        self.manifest["seconds"]["total"] = round(time.perf_counter() - self.start_time, 3)
        lines = summary.splitlines()
        if self.output is not None:
            names = self.output.publish_files(self.manifest)
            lines.append(f"Wrote {', '.join(names)} and run.json to {self.output.directory}")
        with record_messages(quiet=self.quiet):  # these lines are no notes on the inputs
            for line in lines:
                logger.info(line)
        return result


@contextmanager
def open_run(
    command: str,
    source: CountsSource | None,
    options: Options,
    *,
    files: Iterable[str] = (),
    resume: Resume = Resume.TASKS,
    out: Out = None,
    force: bool = False,
    quiet: bool = False,
) -> Iterator[RunSession]:
    """Open a run: read the execution settings, lock the output directory and check any checkpoint.

    Nothing is published unless the block calls `RunSession.publish_result`.

    Args:
        command: The run's name in its manifest, such as "eqtl interaction".
        source: The counts, or None for a command without any.
        options: All other arguments that determine the result.
        files: The names of the result files, which are checked before any work is done.
        resume: What the command stores in its checkpoint.
        out: The output directory, or None to write nothing.
        force: Replace a finished run, or discard an unfinished one with other arguments.
        quiet: Hide messages and progress bars.

    Yields:
        The session.
    """
    start_time = time.perf_counter()
    config = get_config()
    directory, reporter = out if isinstance(out, ReportedOutput) else (out, None)
    _require_divisible(command, config, resume, directory)
    if isinstance(source, CountsFile) and source.feature_type is None:
        source = replace(source, feature_type=vars(options).get("feature_type"))
    arguments, input_files = _collect_arguments(source, options)
    plot = {"plot": reporter.plot} if reporter and reporter.plot else {}
    manifest = create_manifest(command, arguments | plot, input_files)

    with ExitStack() as stack:
        notes = stack.enter_context(record_messages(quiet=quiet))
        output = None
        checkpoint = None
        if directory is not None:
            inputs = [path for paths in input_files.values() for path in paths]
            output = stack.enter_context(OutputDirectory(directory, files, force=force, inputs=inputs))
            config = replace(
                config, memory=replace(config.memory, scratch_directory=output.scratch_directory)
            )
            manifest["inputs"] = output.input_checksums
        if resume is Resume.TASKS:
            config = replace(
                config, memory=replace(config.memory, task_factor=_choose_task_factor(config, output))
            )
        if resume is not Resume.NOTHING and (output or config.merged_shards):
            state = _create_state(manifest, arguments, input_files, config, resume)
            _require_matching_shards(config.merged_shards, state, output)
            checkpoint = None if output is None else Checkpoint(output, state)
        manifest = manifest | {"device": config.device.kind, "notes": notes, "seconds": {}}
        yield RunSession(config, manifest, source, output, checkpoint, reporter, quiet, start_time)


def _require_divisible(command: str, config: ExecutionConfig, resume: Resume, directory: Path | None) -> None:
    if resume is Resume.TRAINING and (config.shard or config.merged_shards):
        raise InputError(
            f"`{command}` cannot be divided into shards. Call it once, outside `engine.shard` and `engine.merging`."
        )
    if resume is Resume.TASKS and config.shard and directory is None:
        raise InputError("a shard needs `out`, a directory for that shard alone.")


def _choose_task_factor(config: ExecutionConfig, output: OutputDirectory | None) -> int:
    """Size tasks to the device; but keep the plan of shards or of an unfinished run, whatever device made them."""
    if config.merged_shards:
        return read_checkpoint_state(config.merged_shards[0]).get("task_factor", 1)
    if output is not None and has_checkpoint(output.directory):
        return read_checkpoint_state(output.directory).get("task_factor", 1)
    return config.memory.choose_task_factor(config.device.gigabytes) if config.device.is_accelerator else 1


def _collect_arguments(
    source: CountsSource | None, options: Options
) -> tuple[dict[str, object], dict[str, list[pathlib.Path]]]:
    """Return all arguments by name, and the input files of those that name any."""
    if isinstance(source, CountsFile):
        return vars(options) | vars(source), source.list_input_files() | options.list_input_files()
    return ({} if source is None else {"adata": source}) | vars(options), options.list_input_files()


def _create_state(
    manifest: Manifest,
    arguments: Mapping[str, object],
    input_files: Mapping[str, list[pathlib.Path]],
    config: ExecutionConfig,
    resume: Resume,
) -> CheckpointState:
    # Files count by their content, so that a run resumes and merges from any working directory.
    contents = {name: [*compute_checksums(paths).values()] for name, paths in input_files.items()}
    digests = {name: compute_fingerprint(value) for name, value in {**arguments, **contents}.items()}
    digests |= {"command": manifest["command"], "version of jaxgen": version("jaxgen")}
    if resume is Resume.TASKS:
        digests["memory"] = str(config.memory.scale)
        digests["device memory"] = str(config.memory.task_factor)
    shard = None if config.shard is None else [*config.shard]
    return CheckpointState(
        inputs=digests,
        shard=shard,
        gigabytes=config.memory.gigabytes,
        task_factor=config.memory.task_factor,
        manifest=manifest,
    )


def _require_matching_shards(
    shards: Iterable[pathlib.Path], state: CheckpointState, output: OutputDirectory | None
) -> None:
    for directory in shards:
        if output is not None and output.directory.samefile(directory):
            raise InputError("this is one of the shards. Merge them into another `out`.", output.directory)
        if changed := list_changed_inputs(read_checkpoint_state(directory), state):
            raise InputError(
                f"this shard was made with another {format_names(changed)}. Run it again.", directory
            )
