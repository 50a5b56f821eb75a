"""The optional torch dependency: its presence, the compute device and the thread count.

Importing this module does not import torch.
"""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

from cellplasticity.errors import InputError, format_names
from cellplasticity.messages import ParameterRef, Reference

if TYPE_CHECKING:
    import torch

DEVICE_VARIABLE = "CELLPLASTICITY_DEVICE"
DEVICE_NAMES = ("auto", "cpu", "cuda")


def require_torch(feature: str | Reference) -> None:
    """Raise InputError with the install command if torch is not installed. `feature` names what needs it."""
    if find_spec("torch") is None:
        raise InputError(
            t"{feature} needs PyTorch, which is not installed. Install the torch extra: "
            t"pip install 'cellplasticity[torch]', or pip install '.[torch]' in a clone."
        )


def resolve_device_name(name: str | None = None) -> str:
    """Return `name`, or else the value of CELLPLASTICITY_DEVICE, or else "auto"."""
    resolved_name = name or os.environ.get(DEVICE_VARIABLE, "").strip().lower() or "auto"
    if resolved_name not in DEVICE_NAMES:
        source = ParameterRef("device") if name else DEVICE_VARIABLE
        raise InputError(t"{source} is {resolved_name!r}, and must be one of {format_names(DEVICE_NAMES)}.")
    return resolved_name


def select_device(name: str | None = None) -> torch.device:
    """Return the torch device for `name`: "auto", "cpu", "cuda", or None for the default of `resolve_device_name`.

    "auto" selects the GPU only if a test computation succeeds on it. "cuda" raises InputError if that fails. "cpu"
    never initialises CUDA.
    """
    import torch

    resolved_name = resolve_device_name(name)
    if resolved_name == "cpu":
        return torch.device("cpu")
    failure = _find_cuda_failure()
    if failure and resolved_name == "cuda":
        setting, remedy = (
            (ParameterRef("device", "cuda"), ParameterRef("device", "cpu"))
            if name
            else (f"{DEVICE_VARIABLE}=cuda", f"{DEVICE_VARIABLE}=cpu")
        )
        raise InputError(
            t"{setting} was requested, but PyTorch cannot use a GPU: {failure}. Set {remedy}, or install a PyTorch "
            t"build that supports this GPU and its driver."
        )
    return torch.device("cpu" if failure else "cuda")


def _find_cuda_failure() -> str | None:
    """Return the reason why torch cannot compute on the GPU, or None if it can.

    `torch.cuda.is_available` is also true for a GPU whose architecture this build has no kernels for, or whose memory
    is full, so the test runs an elementwise kernel and a matrix product.
    """
    import torch

    # torch reports an outdated driver or an unsupported architecture as a warning.
    with warnings.catch_warnings(action="ignore"):
        if not torch.cuda.is_available():
            return "no CUDA device is available"
        try:
            matrix = torch.ones(2, 2, device="cuda")
            (matrix @ matrix).sum().item()
        except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
            return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    return None


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Limit torch to one CPU thread, so that results do not depend on the core count. Small batches lose little."""
    import torch

    previous_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)
