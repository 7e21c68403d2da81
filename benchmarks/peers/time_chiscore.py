"""Time chiscore's tail probabilities, in its interpreter. Prints the seconds per call and the p-values as JSON."""

import json
import sys
import time

import numpy as np
from chiscore import davies_pvalue

arrays = np.load(sys.argv[1])
problems = [(q, np.diag(weights)) for q, weights in zip(arrays["q"], arrays["weights"])]  # noqa: B905 (Python 3.8)
start_time = time.perf_counter()
p_values = [float(davies_pvalue(*problem)) for problem in problems]
print(json.dumps({"seconds": (time.perf_counter() - start_time) / len(p_values), "p": p_values}))
