"""Loading of a model from a file or directory."""

import os
from pathlib import Path

from cellplasticity.errors import InputError
from cellplasticity.models import serialization
from cellplasticity.models.model import Model


def load_model(path: str | os.PathLike[str]) -> Model:
    """Load a file written by `Model.save`, or a directory (or a `.pth` file in it) trained by the original TOSICA."""
    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(f"There is no model at {str(path)!r}. Check the path, or make one with `cellplasticity fit`.")
    if path.is_dir() or (path.suffix == ".pth" and not serialization.is_model_file(path)):
        from cellplasticity.models.tosica.original_format import load_original_model

        return load_original_model(path)
    return Model.from_arrays(serialization.read_arrays(path))
