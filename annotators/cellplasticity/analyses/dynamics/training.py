"""The loss function and training loop of the dynamics model."""

import copy
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from cellplasticity.analyses.dynamics.equation import simulate_particles
from cellplasticity.analyses.dynamics.model import DynamicsModel, ModelFrame
from cellplasticity.contract import Progress
from cellplasticity.numerics.torch_runtime import use_single_thread

# Loss weights, relative to the particle discrepancy and the population-size error, whose weights are one.
DENSITY_WEIGHT = 0.05
RESIDUAL_WEIGHT = 0.01
DIRECTION_WEIGHT = 0.1
# Many fields fit the same snapshots. These penalties favour little motion, uniform growth and stationarity.
DRIFT_PENALTY = 0.01
DIFFUSION_PENALTY = 0.005
GROWTH_VARIANCE_PENALTY = 0.05
TIME_VARIATION_PENALTY = 0.1

# Drift below this speed, in normalised state units per interval, contributes little to the direction term.
SPEED_FLOOR = 0.03
# The resolution at which particles and cells are compared, in normalised state units.
KERNEL_SMOOTHING = 0.1
LEARNING_RATE = 0.01
N_PARTICLES = 128
MAX_INTERVALS = 4
N_VALIDATIONS = 5


@dataclass(frozen=True)
class Observations:
    """Training data in user units. `training_rows` and `validation_rows` have one array per fitted time point.

    `log_densities` is cells × fitted time points. `size_errors` are the standard errors of the log population sizes.
    """

    states: np.ndarray
    changes: np.ndarray
    log_densities: np.ndarray
    training_rows: list[np.ndarray]
    validation_rows: list[np.ndarray]
    size_errors: np.ndarray


@use_single_thread()
def fit_model(
    frame: ModelFrame, observations: Observations, n_steps: int, seed: int, device: torch.device, progress: Progress
) -> DynamicsModel:
    """Train a model, and return the checkpoint with the lowest validation loss in the last 20% of the steps."""
    model = DynamicsModel(frame, torch.Generator().manual_seed(seed)).to(device)
    loss = _Loss(model, observations, seed)
    optimiser = torch.optim.Adam(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, LEARNING_RATE, total_steps=n_steps, pct_start=0.1, cycle_momentum=False, final_div_factor=10
    )
    best_state, best_loss = model.state_dict(), np.inf
    validation_steps = np.linspace(0.8 * n_steps, n_steps, N_VALIDATIONS).astype(int)
    for step in range(1, n_steps + 1):
        optimiser.zero_grad()
        loss.compute_batch_loss().backward()
        for network in model.children():
            nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
        optimiser.step()
        schedule.step()
        if step in validation_steps and (validation_loss := loss.compute_validation_loss()) <= best_loss:
            best_state, best_loss = copy.deepcopy(model.state_dict()), validation_loss
        if step % 20 == 0:
            progress(step / n_steps, "Fitting growth, drift and diffusion")
    model.load_state_dict(best_state)
    return model


class _Loss:
    """The stochastic training loss and the validation loss. The constructor also initialises `model.density_offset`."""

    def __init__(self, model: DynamicsModel, observations: Observations, seed: int) -> None:
        self.model, self.observations = model, observations
        self.rng, self.generator = np.random.default_rng(seed), torch.Generator().manual_seed(seed)
        self.states = model.to_tensor(model.frame.normalise_states(observations.states))
        self.directions = nn.functional.normalize(model.to_tensor(observations.changes), dim=1)
        self.log_ratios = model.to_tensor(np.diff(model.frame.log_sizes[model.frame.fitted_days]))
        precision = 1 / (0.1**2 + observations.size_errors[:-1] ** 2 + observations.size_errors[1:] ** 2)
        self.size_weights = model.to_tensor(precision / precision.mean())
        self.n_steps = model.count_euler_steps(float(model.knots.diff().max()))
        # Far from the cells, the log kernel density is unbounded below and uninformative, so it gets a soft minimum.
        log_densities = observations.log_densities + model.n_dimensions * np.log(model.frame.scale)
        training_log_densities = np.concatenate(
            [log_densities[rows, day] for day, rows in enumerate(observations.training_rows)]
        )
        self.min_log_density = float(np.quantile(training_log_densities, 0.05) - 4)
        self.log_densities = model.to_tensor(np.logaddexp(log_densities, self.min_log_density))
        model.density_offset.fill_(float(np.median(training_log_densities)))

    def compute_batch_loss(self) -> Tensor:
        """Return the loss of `N_PARTICLES` particles in each of up to `MAX_INTERVALS` random intervals."""
        model, training_rows = self.model, self.observations.training_rows
        intervals = self.rng.permutation(len(training_rows) - 1)[:MAX_INTERVALS]
        start_rows, stop_rows = (self._sample_rows(training_rows, intervals + offset, self.rng) for offset in (0, 1))
        start, stop = (model.knots[intervals + offset].repeat_interleave(N_PARTICLES) for offset in (0, 1))
        trajectory = list(
            simulate_particles(model.compute_fields, self.states[start_rows], start, stop, self.n_steps, self.generator)
        )
        final_particles = trajectory[-1][0]
        log_masses = final_particles.log_masses.view(-1, N_PARTICLES)
        total = _compute_discrepancy(final_particles.states, log_masses, self.states[stop_rows])
        log_mass_gain = torch.logsumexp(log_masses, dim=1) - np.log(N_PARTICLES)
        total = total + (self.size_weights[intervals] * (log_mass_gain - self.log_ratios[intervals]).square()).mean()

        if model.frame.fields != "constant":
            growth, drift, diffusion = (
                torch.stack([fields[field_index] for _, fields in trajectory]) for field_index in range(3)
            )
            total = total + GROWTH_VARIANCE_PENALTY * growth.view(self.n_steps, -1, N_PARTICLES).var(dim=2).mean()
            total = total + DRIFT_PENALTY * drift.square().sum(dim=2).mean()
            total = total + DIFFUSION_PENALTY * model.n_dimensions * diffusion.mean()
            endpoint_rows = np.concatenate([start_rows[::2], stop_rows[::2]])
            total = total + self._compute_endpoint_penalty(endpoint_rows, start[::2], stop[::2])

        # The residual is penalised at particle positions, which also cover the times between time points.
        states = torch.cat([self.states[start_rows], *(particles.states.detach() for particles, _ in trajectory)])
        times = torch.cat([start, *(particles.times for particles, _ in trajectory)])
        collocation_indices = self.rng.integers(len(times), size=N_PARTICLES)
        residuals = model.compute_residual(states[collocation_indices], times[collocation_indices])
        total = total + RESIDUAL_WEIGHT * nn.functional.huber_loss(residuals, torch.zeros_like(residuals))
        return total + DENSITY_WEIGHT * self._compute_density_loss(np.concatenate([start_rows, stop_rows]), intervals)

    @torch.no_grad()
    def compute_validation_loss(self) -> float:
        """Return the discrepancy from the validation cells. The cells and noise are the same in every call."""
        rng, total = np.random.default_rng(0), 0.0
        for interval in range(len(self.observations.training_rows) - 1):
            intervals = np.full(4, interval)
            start, stop = (self.model.knots[intervals + offset].repeat_interleave(N_PARTICLES) for offset in (0, 1))
            states = self.states[self._sample_rows(self.observations.training_rows, intervals, rng)]
            generator = torch.Generator().manual_seed(interval)
            *_, (final_particles, _) = simulate_particles(
                self.model.compute_fields, states, start, stop, self.n_steps, generator
            )
            cells = self.states[self._sample_rows(self.observations.validation_rows, intervals + 1, rng)]
            total += float(
                _compute_discrepancy(final_particles.states, final_particles.log_masses.view(-1, N_PARTICLES), cells)
            )
        return total

    def _compute_endpoint_penalty(self, rows: np.ndarray, start: Tensor, stop: Tensor) -> Tensor:
        """Penalise drift that opposes the local change, and fields that differ between the ends of an interval.

        `rows` holds the cells at `start`, then those at `stop`. Without the second term, oscillations that cancel
        within an interval would not affect the loss.
        """
        fields = self.model.compute_fields(self.states[rows].repeat(2, 1), torch.cat([start, stop, stop, start]))
        drift, other_drift = fields.drift.chunk(2)
        growth, other_growth = fields.growth.view(2, -1, N_PARTICLES // 2)
        cosines = (drift * self.directions[rows]).sum(dim=1) / torch.sqrt(drift.square().sum(dim=1) + SPEED_FLOOR**2)
        change = (drift - other_drift).square().sum(dim=1).mean() + (growth - other_growth).var(dim=1).mean()
        total = TIME_VARIATION_PENALTY * change - DIRECTION_WEIGHT * cosines.mean()
        if self.model.frame.fields == "state_time":
            # Time-dependent fields can match the growth that the population sizes imply at every time point.
            expected = self.model.interpolate_log_size(torch.cat([start, stop]))[1].view_as(growth)
            total = total + (growth - expected).mean(dim=1).square().mean()
        return total

    def _compute_density_loss(self, rows: np.ndarray, intervals: np.ndarray) -> Tensor:
        """Return the Huber loss of the model's log density against the kernel estimate.

        Half of the cells are evaluated at a random time point, which constrains the density where cells are absent.
        """
        observed_days = np.repeat(np.concatenate([intervals, intervals + 1]), N_PARTICLES)
        random_days = self.rng.integers(len(self.observations.training_rows), size=len(rows))
        days = np.where(np.arange(len(rows)) % 2, observed_days, random_days)
        predictions = self.model.compute_log_probability(self.states[rows], self.model.knots[days])
        predictions = torch.logaddexp(predictions, predictions.new_tensor(self.min_log_density))
        return nn.functional.huber_loss(predictions, self.log_densities[rows, days])

    @staticmethod
    def _sample_rows(rows_by_day: list[np.ndarray], days: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.concatenate([rng.choice(rows_by_day[day], N_PARTICLES) for day in days])


def _compute_discrepancy(particles: Tensor, log_masses: Tensor, cells: Tensor) -> Tensor:
    """Return the kernel discrepancy between weighted particles and cells, up to a constant, averaged over intervals."""
    particles, cells = (points.view(*log_masses.shape, -1) for points in (particles, cells))
    weights = torch.softmax(log_masses, dim=1)
    cross_distances = _compute_kernel_distances(particles, cells).mean(dim=2)
    off_diagonal = 1 - torch.eye(N_PARTICLES, device=particles.device)
    particle_distances = _compute_kernel_distances(particles, particles) * off_diagonal
    weighted_distances = (weights[:, None, :] @ particle_distances @ weights[:, :, None]).flatten()
    within_term = weighted_distances / (1 - weights.square().sum(dim=1) + 1e-6)
    return (2 * (weights * cross_distances).sum(dim=1) - within_term).mean()


def _compute_kernel_distances(first: Tensor, second: Tensor) -> Tensor:
    """Return batched pairwise values of d + ½ ln d, where d is the smoothed Euclidean distance.

    The linear term gives gradients between distant samples, and the logarithm resolves fine structure.
    """
    norms = first.square().sum(dim=2)[:, :, None] + (second.square().sum(dim=2) + KERNEL_SMOOTHING**2)[:, None, :]
    squares = torch.baddbmm(norms, first, second.transpose(1, 2), alpha=-2).clamp_min(KERNEL_SMOOTHING**2 / 2)
    return torch.sqrt(squares) + 0.25 * torch.log(squares)
