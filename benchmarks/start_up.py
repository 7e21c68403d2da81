"""Small commands with a warm compile cache, beside the import of JAX and anndata."""

import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from eqtl_peers import time_processes
from every_command import COMMANDS, SIZES, write_follow_up_inputs
from timing import print_row, run_command, run_in_process

REPEATS = 3


def main() -> None:
    baseline = min(time_processes([[sys.executable, "-c", "import jax, anndata"]]) for _ in range(REPEATS))
    print(f"Importing JAX and anndata takes {baseline:.1f} s.\n")
    print_row("Command", "Time", "Ratio")
    print_row(*["---"] * 3)
    for method in "allelic", "eqtl":
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            run_command("simulate", method, *SIZES[method][0].split(), out=Path())
            if method == "eqtl":
                run_in_process(write_follow_up_inputs)
            for name, out, arguments in COMMANDS[method]:
                seconds = min(
                    run_command(*f"{name} {arguments}".split(), cache=Path(directory), out=Path(out))[
                        "seconds"
                    ]
                    for _ in range(REPEATS)
                )
                print_row(f"`{name}`", f"{seconds:.1f} s", f"{seconds / baseline:.1f}")


if __name__ == "__main__":
    main()
