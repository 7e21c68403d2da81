"""Runs in CellRegMap's interpreter: its seconds to set up one gene, and to test the given variants."""

import json
import sys
import time

import numpy as np
from cellregmap._cellregmap import CellRegMap, get_L_values

data = dict(np.load(sys.argv[1]))
y, context, dosages, root = data["y"], data["context"], data["dosages"], data["root"]
start = time.perf_counter()
if data["command"] == "interaction":
    scan = CellRegMap(y, context, Ls=get_L_values(root, context)).scan_interaction
else:
    scan = CellRegMap(y, context, hK=root).scan_association_fast
middle = time.perf_counter()
p = scan(dosages)[0]
print(json.dumps({"setup": middle - start, "scan": time.perf_counter() - middle, "p": np.ravel(p).tolist()}))
