"""Memory budgets under which a small matrix has many chunks."""

from jaxgen.matrix.lines import CHUNK_ENTRIES
from jaxgen.memory import MemoryConfig


def create_memory_config(chunk_entries, scratch_directory=None):
    """Return the budget whose chunks have `chunk_entries` entries."""
    gigabytes = (chunk_entries + 0.5) / MemoryConfig(1).scale_size(CHUNK_ENTRIES)
    memory = MemoryConfig(gigabytes, scratch_directory=scratch_directory)
    assert memory.scale_size(CHUNK_ENTRIES) == chunk_entries
    return memory
