"""Time slalom's default fit in its interpreter, and print the states of its most relevant set as JSON."""

import json
import sys
import time

import numpy as np
import slalom

data = dict(np.load(sys.argv[1]))
start_time = time.perf_counter()
model = slalom.initFA(
    data["values"], data["names"], data["membership"], nHidden=3, minGenes=int(data["min_genes"]) - 1
)
model.train()
seconds = time.perf_counter() - start_time
factor_names = model.getTerms()
leading_index = max(
    np.flatnonzero(np.isin(factor_names, data["names"])), key=model.getRelevance().__getitem__
)
result = {
    "seconds": seconds,
    "leading_set": str(factor_names[leading_index]),
    "states": model.getX()[:, leading_index].tolist(),
}
print("\n" + json.dumps(result))
