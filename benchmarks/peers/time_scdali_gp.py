"""Run in scdali's interpreter: print the posterior of its default RBF Gaussian process, and its seconds per feature."""

import json
import sys
import time

import numpy as np
from scdali.models.gp import SparseGP

data = dict(np.load(sys.argv[1]))
results = []
np.random.seed(0)  # noqa: NPY002 - scdali draws its inducing points from the global generator
start = time.perf_counter()
for allele1, total in zip(data["allele1"].T, data["total"].T):  # noqa: B905 - Python 3.8
    model = SparseGP(allele1, total, data["state"], kernel="RBF")
    model.fit()
    results.append(model.compute_posterior(data["state"]))
seconds = (time.perf_counter() - start) / len(results)
mean, variance = np.concatenate(results, axis=2)
print(json.dumps({"seconds": seconds, "mean": mean.tolist(), "sd": np.sqrt(variance).tolist()}))
