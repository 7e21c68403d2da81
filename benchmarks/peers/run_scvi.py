"""Train one model in scvi-tools' interpreter, and print its time, its states and its held-out ELBO as JSON."""

import json
import sys
import time

import numpy as np
import scvi
from anndata import AnnData
from scipy import sparse

MODEL_TYPES = {"scvi": scvi.model.SCVI, "ldvae": scvi.model.LinearSCVI, "atac": scvi.model.PEAKVI}

data = dict(np.load(sys.argv[1]))
scvi.settings.seed = int(data["seed"])
model_type = MODEL_TYPES[str(data["model"])]
is_rna = model_type is not scvi.model.PEAKVI
adata = AnnData(
    sparse.csr_matrix((data["values"], data["indices"], data["indptr"]), tuple(data["shape"]), np.float32)
)
model_options = {"gene_likelihood": "nb"} if is_rna else {}
if "width" in data:
    model_options |= {"n_hidden": int(data["width"]), "n_latent": 10}
model_type.setup_anndata(adata)
model = model_type(adata, **model_options)

held_out_indices = np.flatnonzero(data["held_out"])
split = {"external_indexing": [np.flatnonzero(~data["held_out"]), held_out_indices]}
training_options = {"max_epochs": int(data["epochs"])} if "epochs" in data else {}
start_time = time.perf_counter()
model.train(**training_options, datasplitter_kwargs=split, enable_progress_bar=False)
result = {"seconds": time.perf_counter() - start_time, "states": model.get_latent_representation().tolist()}
if is_rna:
    result["elbo"] = float(model.get_elbo(indices=held_out_indices))
print("\n" + json.dumps(result))
