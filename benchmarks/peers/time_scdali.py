"""Run in scdali's interpreter: print its p-values and its seconds per feature, on two running workers."""

import json
import sys
import time

import numpy as np
from scdali import run_tests

data = dict(np.load(sys.argv[1]))
model = f"scDALI-{str(data['test']).title()}"
options = {"X": data.get("design"), "cell_state": data["state"], "base_rate": 0.5, "n_cores": 2}
run_tests(data["allele1"][:, :4], data["total"][:, :4], model, **options)  # starts the workers
start_time = time.perf_counter()
p_values = run_tests(data["allele1"], data["total"], model, **options)["pvalues"]
seconds = (time.perf_counter() - start_time) / len(p_values)
print(json.dumps({"seconds": seconds, "p": np.ravel(p_values).tolist()}))
