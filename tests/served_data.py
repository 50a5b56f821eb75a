"""A small annotated dataset for the server and viewer tests, trained once per process."""

import shutil
import tempfile
from functools import cache
from pathlib import Path

from helpers import simulate_dataset

from cellplasticity.engine.workspace import Workspace

# Type names that would be interpreted as a path, a formula and HTML if they were not escaped.
TYPES = ("NK/T", "=Mono", "<img src=x onerror=alert(1)>")
N_CELLS = 450


def write_plain_dataset(directory):
    """Write an unannotated dataset. Genes 0 to 9 mark the first type, and 10 to 19 the second."""
    path = Path(directory, "cells.h5ad")
    simulate_dataset(N_CELLS, types=TYPES, depth=150, intermediate_fraction=0.3).write_h5ad(path)
    return path


@cache
def _build_template_directory():
    directory = tempfile.TemporaryDirectory(prefix="cellplasticity-served-")
    workspace = Workspace.open(write_plain_dataset(directory.name))
    workspace.run_request(workspace.plan_request("annotate", {"n_folds": 2}))
    return directory


def copy_annotated_dataset(directory):
    """Copy the annotated dataset and its layer store into `directory`, and return the dataset's path."""
    shutil.copytree(_build_template_directory().name, directory, dirs_exist_ok=True)
    return Path(directory, "cells.h5ad")
