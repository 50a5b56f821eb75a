"""A tanh multilayer perceptron of state and time, with analytic derivatives.

The analytic forms cost a few matrix products. Automatic differentiation would need one backward pass per dimension.
"""

from typing import NamedTuple, override

import torch
from torch import Tensor, nn

HIDDEN_WIDTH = 64


class Activations(NamedTuple):
    """The outputs of a forward pass, with both hidden layers and the derivative of tanh at each."""

    outputs: Tensor
    hidden1: Tensor
    hidden2: Tensor
    hidden1_slope: Tensor
    hidden2_slope: Tensor


class DynamicsMLP(nn.Module):
    """Two hidden layers over the inputs (state, time), which are multiplied by `input_scales`.

    A scale of zero makes the network independent of that input. `serialization` maps tensor names to stored keys.
    """

    input_scales: Tensor

    def __init__(self, input_scales: Tensor, n_outputs: int, generator: torch.Generator) -> None:
        super().__init__()
        width = HIDDEN_WIDTH
        self.register_buffer("input_scales", input_scales)
        self.input_weight = nn.Parameter(torch.randn(width, len(input_scales), generator=generator))
        self.input_bias = nn.Parameter(torch.randn(width, generator=generator))
        self.hidden_weight = nn.Parameter(torch.randn(width, width, generator=generator) / width**0.5)
        self.hidden_bias = nn.Parameter(torch.zeros(width))
        self.output_weight = nn.Parameter(torch.zeros(n_outputs, width))
        self.output_bias = nn.Parameter(torch.zeros(n_outputs))

    @override
    def forward(self, inputs: Tensor) -> Activations:
        hidden1 = torch.tanh(nn.functional.linear(inputs * self.input_scales, self.input_weight, self.input_bias))
        hidden2 = torch.tanh(nn.functional.linear(hidden1, self.hidden_weight, self.hidden_bias))
        outputs = nn.functional.linear(hidden2, self.output_weight, self.output_bias)
        return Activations(outputs, hidden1, hidden2, 1 - hidden1 * hidden1, 1 - hidden2 * hidden2)

    def compute_gradient(self, activations: Activations, output_index: int) -> Tensor:
        """Return the gradient of one output with respect to the inputs: state dimensions, then time."""
        hidden2_gradient = activations.hidden2_slope * self.output_weight[output_index]
        hidden1_gradient = (hidden2_gradient @ self.hidden_weight) * activations.hidden1_slope
        return (hidden1_gradient @ self.input_weight) * self.input_scales

    def compute_divergence(self, activations: Activations) -> Tensor:
        """Return the trace of the state Jacobian of the leading outputs, of which there is one per state dimension."""
        state_weights = self._get_state_weights()
        trace_weights = self.hidden_weight * (state_weights @ self.output_weight[: state_weights.shape[1]]).T
        return ((activations.hidden2_slope @ trace_weights) * activations.hidden1_slope).sum(dim=1)

    def compute_laplacian(self, activations: Activations, output_index: int) -> Tensor:
        """Return the Laplacian of one output with respect to the state."""
        _, hidden1, hidden2, hidden1_slope, hidden2_slope = activations
        state_weights = self._get_state_weights()
        squared_gradients = ((hidden1_slope[:, None, :] * state_weights.T) @ self.hidden_weight.T).square().sum(dim=1)
        curvature = (hidden1 * hidden1_slope * state_weights.square().sum(dim=1)) @ self.hidden_weight.T
        return -2 * (hidden2_slope * (hidden2 * squared_gradients + curvature)) @ self.output_weight[output_index]

    def _get_state_weights(self) -> Tensor:
        return (self.input_weight * self.input_scales)[:, :-1]
