"""Device selection. CUDA is simulated, so these tests give the same result with or without a GPU."""

from pathlib import Path

import anndata as ad
import pytest
import torch
from dynamics import time_courses
from helpers import simulate_dataset

import cellplasticity as cp
from cellplasticity.numerics.torch_runtime import DEVICE_VARIABLE, select_device

KERNEL_ERROR = "CUDA error: no kernel image is available for execution on the device"
DYNAMICS_PARAMETERS = {"use_rep": "state", "n_steps": 20}


@pytest.fixture(autouse=True)
def clear_device_variable(monkeypatch):
    monkeypatch.delenv(DEVICE_VARIABLE, raising=False)


@pytest.fixture
def simulate_gpu(monkeypatch):
    """Return a function that makes the GPU "usable", "unusable" (present, but kernels fail) or "absent"."""
    create_ones = torch.ones

    def set_state(state):
        def create_ones_on_gpu(*shape, device=None, **options):
            if device == "cuda" and state == "unusable":
                raise RuntimeError(f"{KERNEL_ERROR}\nCUDA kernel errors might be asynchronously reported.")
            return create_ones(*shape, **options)

        monkeypatch.setattr(torch.cuda, "is_available", lambda: state != "absent")
        monkeypatch.setattr(torch, "ones", create_ones_on_gpu)

    return set_state


@pytest.mark.parametrize(("state", "expected"), [("usable", "cuda"), ("unusable", "cpu"), ("absent", "cpu")])
def test_default_selects_only_a_usable_gpu(simulate_gpu, state, expected):
    simulate_gpu(state)
    assert select_device().type == expected


def test_cpu_does_not_query_cuda(monkeypatch):
    monkeypatch.delattr(torch.cuda, "is_available")
    assert select_device("cpu").type == "cpu"


@pytest.mark.parametrize(("state", "reason"), [("unusable", KERNEL_ERROR), ("absent", "no CUDA device is available")])
def test_explicit_cuda_reports_why_gpu_is_unusable(simulate_gpu, state, reason):
    simulate_gpu(state)
    with pytest.raises(cp.InputError, match=rf"device='cuda' was requested.*: {reason}\. Set device='cpu'"):
        select_device("cuda")


@pytest.mark.parametrize(("name", "expected"), [(None, "cpu"), ("auto", "cuda"), ("cuda", "cuda")])
def test_environment_variable_sets_only_the_default(simulate_gpu, monkeypatch, name, expected):
    simulate_gpu("usable")
    monkeypatch.setenv(DEVICE_VARIABLE, "CPU")
    assert select_device(name).type == expected


def test_invalid_environment_variable_is_rejected(monkeypatch):
    monkeypatch.setenv(DEVICE_VARIABLE, "gpu")
    with pytest.raises(cp.InputError, match="CELLPLASTICITY_DEVICE is 'gpu', and must be one of 'auto', 'cpu', 'cuda'"):
        select_device()


def test_dynamics_uses_device_parameter(simulate_gpu):
    simulate_gpu("absent")
    with pytest.raises(cp.InputError, match="cannot use a GPU"):
        cp.dynamics(time_courses.simulate_gaussian(40), device="cuda", **DYNAMICS_PARAMETERS)


def test_device_does_not_affect_layer_identity():
    default_layer, cpu_layer = (
        cp.dynamics(time_courses.simulate_gaussian(40, days=(0, 1)), **parameters, **DYNAMICS_PARAMETERS)
        for parameters in ({}, {"device": "cpu"})
    )
    assert cpu_layer.id == default_layer.id
    assert "device" not in cpu_layer.parameters


@pytest.mark.parametrize("function_name", ["annotate", "fit"])
def test_tosica_training_uses_device_parameter(simulate_gpu, function_name):
    simulate_gpu("absent")
    with pytest.raises(cp.InputError, match="cannot use a GPU"):
        getattr(cp, function_name)(simulate_dataset(120), classifier="tosica", device="cuda")


def test_saved_tosica_model_uses_device_parameter(simulate_gpu):
    simulate_gpu("absent")
    directory = Path(__file__).parents[1] / "released" / "format2"
    with pytest.raises(cp.InputError, match="cannot use a GPU"):
        cp.annotate(ad.read_h5ad(directory / "query.h5ad"), reference=directory / "tosica.model", device="cuda")
