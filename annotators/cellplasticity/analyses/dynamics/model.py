"""The dynamics model: its two networks, and the conversion between user units and model units."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.interpolate import CubicHermiteSpline
from torch import Tensor, nn

from cellplasticity.analyses.dynamics.equation import Fields, LogDensity, compute_residual, simulate_particles
from cellplasticity.analyses.dynamics.network import DynamicsMLP

_CELLS_PER_BLOCK = 20_000
# Scales the density network's output, which is of order one, to the much wider range of log densities.
_DENSITY_GAIN = 4.0


@dataclass(frozen=True)
class ModelFrame:
    """The constants that convert between user units and model units.

    `fields` is the parameter of that name. `log_sizes` has the log population size for each of `days`, and NaN for
    those left out of the fit. States are normalised by `centre` and `scale`.
    """

    fields: str
    days: np.ndarray
    log_sizes: np.ndarray
    centre: np.ndarray
    scale: float

    @property
    def fitted_days(self) -> np.ndarray:
        """The indices in `days` of the time points that are fitted."""
        return np.flatnonzero(np.isfinite(self.log_sizes))

    def to_model_time(self, days: np.ndarray, derivative: int = 0) -> np.ndarray:
        """Convert `days` to model time, or return the conversion's `derivative` of that order.

        Model time is 0 at the first time point and advances by one per sampling interval on average. With `state_time`
        fields it advances by exactly one, so that days 3 and 7 are as far apart as days 160 and 270.
        """
        knot_times = np.arange(len(self.days), dtype=np.float64)
        if self.fields != "state_time":
            knot_times = (self.days - self.days[0]) / np.diff(self.days).mean()
        slopes = 1 / np.gradient(self.days) * np.gradient(knot_times)
        return CubicHermiteSpline(self.days, knot_times, slopes)(days, derivative)

    def to_days(self, times: np.ndarray) -> np.ndarray:
        """Invert `to_model_time`, by interpolation."""
        days = np.interp(np.arange(0, len(self.days) - 0.99, 0.02), np.arange(len(self.days)), self.days)
        return np.interp(times, self.to_model_time(days), days)

    def normalise_states(self, states: np.ndarray) -> np.ndarray:
        return (states - self.centre) / self.scale


class CellFields(NamedTuple):
    """Field values for each cell, in user units. `log_density` is ln of cells per unit volume of state space."""

    growth: np.ndarray
    drift: np.ndarray
    diffusion: np.ndarray
    divergence: np.ndarray
    log_density: np.ndarray


class DynamicsModel(nn.Module):
    """One network for the log density ln u, and one for growth g, drift v and diffusion D.

    Methods that take tensors use model units. Methods that take numpy arrays use user units.
    """

    knots: Tensor
    base_growth: Tensor
    base_log_size: Tensor
    density_offset: Tensor

    def __init__(self, frame: ModelFrame, generator: torch.Generator) -> None:
        super().__init__()
        self.frame, self.n_dimensions = frame, len(frame.centre)
        self.middle_time = (len(frame.days) - 1) / 2
        uses_state, uses_time = float(frame.fields != "constant"), float(frame.fields == "state_time")
        input_scales = [1.5 * uses_state] * self.n_dimensions + [0.5 * uses_time / self.middle_time]
        self.field_network = DynamicsMLP(torch.tensor(input_scales), self.n_dimensions + 2, generator)
        self.density_network = DynamicsMLP(
            torch.tensor([1.5] * self.n_dimensions + [1 / self.middle_time]), 1, generator
        )

        # The networks learn deviations from the baseline growth that the population sizes imply.
        knots, log_sizes = frame.to_model_time(frame.days[frame.fitted_days]), frame.log_sizes[frame.fitted_days]
        if not uses_time:
            log_sizes = np.polyval(np.polyfit(knots, log_sizes, 1), knots)
        self.register_buffer("knots", torch.tensor(knots, dtype=torch.float32))
        self.register_buffer("base_log_size", torch.tensor(log_sizes, dtype=torch.float32))
        self.register_buffer("base_growth", torch.tensor(np.diff(log_sizes) / np.diff(knots), dtype=torch.float32))
        self.register_buffer("density_offset", torch.zeros(()))

    def compute_fields(self, states: Tensor, times: Tensor) -> Fields:
        activations = self.field_network(self._build_inputs(states, times))
        diffusion_logit = activations.outputs[:, -1] - 3
        logit_gradient = self.field_network.compute_gradient(activations, -1)[:, :-1]
        diffusion_gradient = logit_gradient * (torch.sigmoid(diffusion_logit) / self.n_dimensions)[:, None]
        return Fields(
            activations.outputs[:, -2] + self.interpolate_log_size(times)[1],
            activations.outputs[:, :-2] / self.n_dimensions**0.5,
            (nn.functional.softplus(diffusion_logit) + 1e-8) / self.n_dimensions,
            diffusion_gradient,
        )

    def compute_divergence(self, states: Tensor, times: Tensor) -> Tensor:
        """Return the divergence of the drift."""
        activations = self.field_network(self._build_inputs(states, times))
        return self.field_network.compute_divergence(activations) / self.n_dimensions**0.5

    def compute_log_probability(self, states: Tensor, times: Tensor) -> Tensor:
        """Return ln u minus the log population size."""
        activations = self.density_network(self._build_inputs(states, times))
        return _DENSITY_GAIN * activations.outputs[:, 0] + self.density_offset

    def compute_residual(self, states: Tensor, times: Tensor) -> Tensor:
        activations = self.density_network(self._build_inputs(states, times))
        gradient = _DENSITY_GAIN * self.density_network.compute_gradient(activations, 0)
        laplacian = _DENSITY_GAIN * self.density_network.compute_laplacian(activations, 0)
        density = LogDensity(gradient[:, -1] + self.interpolate_log_size(times)[1], gradient[:, :-1], laplacian)
        return compute_residual(density, self.compute_fields(states, times), self.compute_divergence(states, times))

    def count_euler_steps(self, duration: float) -> int:
        """Return the number of Euler steps for `duration`, in model time."""
        return int(np.clip(round(5 * duration), 5, 16))

    def to_tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self.knots.device)

    @torch.no_grad()
    def evaluate_fields(self, states: np.ndarray, days: np.ndarray | float) -> CellFields:
        """Return the fields at each of `states`. `days` is one time per state, or one time for all."""
        days = np.broadcast_to(days, len(states))
        normalised_states = self.to_tensor(self.frame.normalise_states(states))
        times = self.to_tensor(self.frame.to_model_time(days))
        blocks = [
            (
                *self.compute_fields(x, t)[:3],
                self.compute_divergence(x, t),
                self.compute_log_probability(x, t) + self.interpolate_log_size(t)[0],
            )
            for x, t in zip(normalised_states.split(_CELLS_PER_BLOCK), times.split(_CELLS_PER_BLOCK), strict=True)
        ]
        growth, drift, diffusion, divergence, log_density = (
            torch.cat(parts).cpu().numpy() for parts in zip(*blocks, strict=True)
        )
        time_rate, scale = self.frame.to_model_time(days, 1), self.frame.scale
        return CellFields(
            growth * time_rate,
            drift * (scale * time_rate)[:, None],
            diffusion * scale**2 * time_rate,
            divergence * time_rate,
            log_density - self.n_dimensions * np.log(scale),
        )

    @torch.no_grad()
    def evaluate_residual(self, states: np.ndarray, day: float) -> np.ndarray:
        """Return the equation's residual at each of `states` at time `day`, per user unit of time."""
        days = np.full(len(states), day)
        residuals = self.compute_residual(
            self.to_tensor(self.frame.normalise_states(states)), self.to_tensor(self.frame.to_model_time(days))
        )
        return residuals.cpu().numpy() * self.frame.to_model_time(days, 1)

    @torch.no_grad()
    def simulate_paths(self, states: np.ndarray, start: float, stop: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Simulate particles from `states` at time `start` until `stop`.

        Returns their states (steps × particles × dimensions) and relative masses (steps × particles).
        """
        start_time, stop_time = self.frame.to_model_time(np.array([start, stop]))
        start_times, stop_times = (self.to_tensor(np.full(len(states), time)) for time in (start_time, stop_time))
        trajectory = simulate_particles(
            self.compute_fields,
            self.to_tensor(self.frame.normalise_states(states)),
            start_times,
            stop_times,
            max(self.count_euler_steps(stop_time - start_time), 10),
            torch.Generator().manual_seed(seed),
        )
        steps = [particles for particles, _ in trajectory]
        normalised_paths = torch.stack([particles.states for particles in steps]).cpu().numpy()
        masses = torch.stack([particles.log_masses for particles in steps]).double().exp().cpu().numpy()
        return normalised_paths * self.frame.scale + self.frame.centre, masses

    def interpolate_log_size(self, times: Tensor) -> tuple[Tensor, Tensor]:
        """Return the baseline log population size, which is linear between fitted time points, and its slope.

        At a fitted time point, the slope is the mean of those of the two adjacent intervals.
        """
        left, right = (torch.bucketize(times + epsilon, self.knots[1:-1]) for epsilon in (-1e-4, 1e-4))
        log_size = self.base_log_size[left] + self.base_growth[left] * (times - self.knots[left])
        return log_size, (self.base_growth[left] + self.base_growth[right]) / 2

    def _build_inputs(self, states: Tensor, times: Tensor) -> Tensor:
        return torch.cat([states, (times - self.middle_time)[:, None]], dim=1)
