"""Conversion of a fitted dynamics model to and from the arrays of its layer."""

import numpy as np
import torch

from cellplasticity.analyses.dynamics import DynamicsInfo
from cellplasticity.analyses.dynamics.model import DynamicsModel, ModelFrame
from cellplasticity.contract.layer import Layer

# The stored name of each tensor of `DynamicsMLP`. These names are part of the layer format.
_STORED_TENSOR_NAMES = {
    "input_scales": "reach",
    "input_weight": "entry",
    "input_bias": "entry_bias",
    "hidden_weight": "middle",
    "hidden_bias": "middle_bias",
    "output_weight": "exit",
    "output_bias": "exit_bias",
}


def serialize_model(model: DynamicsModel) -> dict[str, np.ndarray]:
    """Return the arrays from which `load_dynamics_model` rebuilds `model`, given the layer's info and parameters."""
    frame = model.frame
    arrays = {"model/days": frame.days, "model/log_sizes": frame.log_sizes, "model/centre": frame.centre}
    for name, tensor in model.state_dict().items():
        arrays[_get_array_key(name)] = np.atleast_1d(tensor.cpu().numpy())
    return arrays


def load_dynamics_model(layer: Layer[DynamicsInfo]) -> DynamicsModel:
    """Rebuild the layer's model on the CPU."""
    days, log_sizes, centre = (np.array(layer.arrays[f"model/{name}"]) for name in ("days", "log_sizes", "centre"))
    frame = ModelFrame(layer.parameters["fields"], days, log_sizes, centre, layer.info["scale"])
    model = DynamicsModel(frame, torch.Generator())
    model.load_state_dict({name: torch.tensor(layer.arrays[_get_array_key(name)]) for name in model.state_dict()})
    return model


def _get_array_key(state_name: str) -> str:
    """Return the key in `Layer.arrays` of an entry of the model's state dict."""
    module, separator, tensor_name = state_name.rpartition(".")
    return f"model/{module}{separator}{_STORED_TENSOR_NAMES.get(tensor_name, tensor_name)}"
