"""The host memory that a run may use, and the block sizes that follow from it."""

import math
import pathlib
from dataclasses import dataclass

# Blocks have their full sizes from this budget up: larger ones are no faster on a CPU.
_FULL_SIZE_GIGABYTES = 4.0
# A matrix in memory is copied a few times while it is prepared, and an allelic study has two.
_MATRIX_FRACTION = 1 / 8
_MAX_TASK_FACTOR = 16


@dataclass(frozen=True)
class MemoryConfig:
    """The memory budget of one process, and where data beyond it are stored.

    Attributes:
        gigabytes: The budget.
        use_disk: Keep even small matrices in files, which the workers of a cluster can read.
        scratch_directory: The directory of temporary files, or None for the system's.
        task_factor: How many times as large a screen's tasks are as on a CPU. It is set when a run is opened.
    """

    gigabytes: float = 8.0
    use_disk: bool = False
    scratch_directory: pathlib.Path | None = None
    task_factor: int = 1

    @property
    def scale(self) -> float:
        """The fraction of their full size that blocks and tasks have."""
        return min(self.gigabytes / _FULL_SIZE_GIGABYTES, 1.0)

    @property
    def max_concurrent_tasks(self) -> int:
        """The number of tasks that fit in the budget. A full-size task uses up to 0.5 GB, half of it on the device."""
        return int(max(self.gigabytes, _FULL_SIZE_GIGABYTES) / max(self.task_factor / 2, 1))

    def choose_task_factor(self, device_gigabytes: float) -> int:
        """Return the largest power of two that an accelerator's memory allows, with room for four tasks on the host."""
        limit = min(device_gigabytes / _FULL_SIZE_GIGABYTES, self.gigabytes / 2, _MAX_TASK_FACTOR)
        return round_down_to_power_of_two(limit)

    def scale_task(self, full_size: float) -> int:
        """Return `scale_size` of a task's `full_size` on a CPU, times `task_factor`."""
        return self.scale_size(full_size * self.task_factor)

    def scale_size(self, full_size: float) -> int:
        """Return the part of a block's `full_size` that the budget allows, and at least 1."""
        return max(1, int(full_size * self.scale))

    def is_within_budget(self, byte_count: int) -> bool:
        """Return whether a matrix of `byte_count` bytes is read into memory."""
        return byte_count <= _MATRIX_FRACTION * self.gigabytes * 1e9 and not self.use_disk


DEFAULT_MEMORY = MemoryConfig()


def round_down_to_power_of_two(size: float) -> int:
    """Return the largest power of two that is at most `size`, and at least 1."""
    return 2 ** int(math.log2(max(size, 1)))
