"""Time the training of PMBio/LIVI, in an interpreter that has its checkout on the path."""

import json
import sys
import time

import numpy as np
import pandas as pd
from anndata import AnnData
from pytorch_lightning import Trainer
from scipy import sparse
from src.data_modules.livi_data import LIVIDataModule
from src.models.livi import LIVI

data = dict(np.load(sys.argv[1]))
counts = sparse.csr_matrix(
    (data["values"], data["indices"], data["indptr"]), tuple(data["shape"]), np.float32
)
adata = AnnData(counts, pd.DataFrame({"donor": pd.Categorical(data["donors"])}))
factor_count = int(data["latent"])
cells = LIVIDataModule(adata, "donor", True, backed_mode=False, batch_size=128, device="cpu")
model = LIVI(
    adata.n_vars,
    factor_count,
    adata.obs.donor.nunique(),
    factor_count,
    factor_count,
    0,
    data["hidden"].tolist(),
    8e-4,
    warmup_epochs_vae=0,
    device="cpu",
)
disabled_features = dict.fromkeys(
    ["logger", "enable_checkpointing", "enable_progress_bar", "limit_val_batches"], False
)
start = time.perf_counter()
Trainer(max_epochs=int(data["epochs"]), accelerator="cpu", **disabled_features).fit(model, cells)
print("\n" + json.dumps({"seconds": time.perf_counter() - start}))
