"""The population balance equation ∂u/∂t = ∇·(D∇u) − ∇·(vu) + gu: its residual and its particle solution."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor


class Fields(NamedTuple):
    """Growth g, drift v, diffusion D and ∇D, with one row per point."""

    growth: Tensor
    drift: Tensor
    diffusion: Tensor
    diffusion_gradient: Tensor


class LogDensity(NamedTuple):
    """The derivatives ∂ₜℓ, ∇ℓ and Δℓ of ℓ = ln u, with one row per point."""

    rate: Tensor
    gradient: Tensor
    laplacian: Tensor


class Particles(NamedTuple):
    states: Tensor
    times: Tensor
    log_masses: Tensor


def compute_residual(density: LogDensity, fields: Fields, drift_divergence: Tensor) -> Tensor:
    """Return the left side of the equation minus the right side, divided by u."""
    advection_term = drift_divergence + ((fields.drift - fields.diffusion_gradient) * density.gradient).sum(dim=1)
    diffusion_term = fields.diffusion * (density.laplacian + density.gradient.square().sum(dim=1))
    return density.rate - (fields.growth - advection_term + diffusion_term)


def simulate_particles(
    evaluate_fields: Callable[[Tensor, Tensor], Fields],
    states: Tensor,
    start: Tensor,
    stop: Tensor,
    n_steps: int,
    generator: torch.Generator,
) -> Iterator[tuple[Particles, Fields]]:
    """Integrate dx = (v + ∇D)dt + √(2D)dW and d ln mass = g dt by the Euler–Maruyama method.

    `start` and `stop` have one time per particle. Yields the particles after each step, with the fields used for that
    step.
    """
    step_size = (stop - start) / n_steps
    noise = torch.randn(n_steps, *states.shape, generator=generator).to(states.device)
    log_masses = torch.zeros_like(start)
    for step_index in range(n_steps):
        fields = evaluate_fields(states, start + (step_index + 0.5) * step_size)
        noise_scale = torch.sqrt(2 * step_size * fields.diffusion)
        velocity = fields.drift + fields.diffusion_gradient
        states = states + velocity * step_size[:, None] + noise_scale[:, None] * noise[step_index]
        log_masses = log_masses + fields.growth * step_size
        yield Particles(states, start + (step_index + 1) * step_size, log_masses), fields
