"""A large result table, which streams to a Parquet file if the run has an output directory."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from jaxgen.io.tables import to_dataframe
from jaxgen.runs.directory import OutputDirectory


def to_plain_table(table: pa.Table) -> pa.Table:
    """Return `table` with its dictionary-encoded text as strings."""
    fields = [x.with_type(pa.large_string()) if pa.types.is_dictionary(x.type) else x for x in table.schema]
    return table.cast(pa.schema(fields))


class TableWriter:
    """Holds appended rows in memory."""

    def __init__(self) -> None:
        self._tables: list[pa.Table] = []

    def append_rows(self, table: pa.Table) -> None:
        """Append the rows of `table`. All tables have one schema, and their text may be dictionary-encoded."""
        self._tables.append(to_plain_table(table))

    def to_frame(self) -> pd.DataFrame | None:
        """Return all rows, or None if they were written to a file."""
        return to_dataframe(pa.concat_tables(self._tables)) if self._tables else None


class _ParquetWriter(TableWriter):
    def __init__(self, path: str, stack: ExitStack) -> None:
        super().__init__()
        self._path = path
        self._stack = stack
        self._writer: parquet.ParquetWriter | None = None

    def append_rows(self, table: pa.Table) -> None:
        """Write `table` as one row group, so that a reader can take the same parts."""
        if self._writer is None:
            self._writer = self._stack.enter_context(_open_parquet_file(self._path, table.schema))
        self._writer.write_table(table, row_group_size=len(table) or None)


def _open_parquet_file(path: str, schema: pa.Schema) -> parquet.ParquetWriter:
    """Encode text by dictionary and integers by difference. Compression would gain little more, at twice the time."""
    integer_columns = [field.name for field in schema if pa.types.is_integer(field.type)]
    text_columns = [
        field.name
        for field in schema
        if not (pa.types.is_primitive(field.type) or pa.types.is_nested(field.type))
    ]
    return parquet.ParquetWriter(
        path,
        schema,
        use_dictionary=text_columns,
        column_encoding=dict.fromkeys(integer_columns, "DELTA_BINARY_PACKED"),
        compression={name: "snappy" if name in text_columns else "none" for name in schema.names},
        write_statistics=schema.names[:1],  # by which a reader skips to one gene or variant
        dictionary_pagesize_limit=2**24,
        write_batch_size=2**16,
        store_schema=False,  # or readers would return the text as categories
    )


@contextmanager
def open_table_writer(output: OutputDirectory | None, name: str) -> Iterator[TableWriter]:
    """Yield a writer of the Parquet file `name` in `output`; without `output`, one that holds the rows in memory."""
    if output is None:
        yield TableWriter()
        return
    with output.report_write_errors(), ExitStack() as stack:
        yield _ParquetWriter(str(output.staging_directory / name), stack)
