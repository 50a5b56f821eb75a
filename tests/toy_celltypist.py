"""A CellTypist model of the simulated types."""

import base64
import pickle

import numpy as np
from helpers import simulate_dataset
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler


def log_normalise_counts(adata):
    return np.log1p(1e4 * (counts := adata.X.toarray()) / counts.sum(axis=1, keepdims=True))


def train_toy_model(types=("A", "B", "C")):
    """Return a model in the structure that CellTypist pickles."""
    adata = simulate_dataset(types=types, seed=5)
    log_values = log_normalise_counts(adata)
    scaler = StandardScaler().fit(log_values)
    classifier = LogisticRegression().fit(scaler.transform(log_values), adata.obs["cell_type"].astype(object))
    classifier.features = np.array(adata.var_names, object)
    return {"Model": classifier, "Scaler_": scaler, "description": {"details": "toy"}}


def encode_toy_model():
    """Return the pickled model in base64, as an upload request takes it."""
    return base64.b64encode(pickle.dumps(train_toy_model())).decode()
