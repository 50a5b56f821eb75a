"""Fast training of TOSICA's network.

The network has no position embedding, so it accepts any subset of its tokens. Each step uses a small random subset,
which costs far less than attention between 300 tokens and replaces the original's dropout.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch.nn import functional
from torch.optim.lr_scheduler import LambdaLR

from cellplasticity.models.classifier import Cells, TrainingSet
from cellplasticity.models.expression import normalise_log1p
from cellplasticity.models.tosica.network import N_HEADS, WIDTH, TosicaNetwork, build_input_tensor
from cellplasticity.numerics.pca import compute_gene_moments
from cellplasticity.numerics.thinning import thin_counts
from cellplasticity.numerics.torch_runtime import use_single_thread

BATCH_SIZE = 64
TOKENS_PER_STEP = 24
MIN_STEPS, MAX_STEPS, EPOCHS = 300, 3000, 18
LEARNING_RATE, TOKEN_LEARNING_RATE = 3e-3, 1e-3
WEIGHT_DECAY = 0.05
GENE_DROPOUT = 0.3
# If every step included the all-gene token, the network would rely on it and pathway attention would be meaningless.
ALL_GENE_TOKEN_PROBABILITY = 0.7
MIN_DEPTH_FRACTION = 0.2
# A type of n cells is sampled in proportion to n ** (1 − BALANCE_EXPONENT).
BALANCE_EXPONENT = 0.5
_CELLS_FOR_MOMENTS = 2000


@use_single_thread()
def train_network(
    training: TrainingSet,
    rows: np.ndarray,
    members: Sequence[np.ndarray],
    depth: float,
    device: torch.device,
    progress: Callable[[float], None],
) -> TosicaNetwork:
    """Train a network on `rows`. `members` has each token's gene indices; the last is the all-gene token."""
    rng = np.random.default_rng(training.seed)
    network = TosicaNetwork(members, len(training.types))
    _initialise_weights(network.requires_grad_(False), training.seed)
    _initialise_attention(network)
    network.to(device).requires_grad_(True)
    moment_cells = training.cells.take(rng.permutation(rows)[:_CELLS_FOR_MOMENTS])
    centre, gain = _compute_standardisation(moment_cells, depth).to(device)

    # Rare types are oversampled. The logit offset removes that bias from the predicted probabilities.
    type_weights = np.maximum(np.bincount(training.labels[rows], minlength=len(training.types)), 1) ** -BALANCE_EXPONENT
    sampling_probabilities = type_weights[training.labels[rows]] / type_weights[training.labels[rows]].sum()
    offset = torch.as_tensor(np.log(type_weights), dtype=torch.float32, device=device)
    n_steps = int(np.clip(EPOCHS * len(rows) / BATCH_SIZE, MIN_STEPS, MAX_STEPS))
    shared_parameters = [weight for name, weight in network.named_parameters() if not name.startswith("tokens.weights")]
    groups = [
        {"params": shared_parameters, "lr": LEARNING_RATE},
        {"params": list(network.tokens.weights), "lr": TOKEN_LEARNING_RATE},
    ]
    optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=WEIGHT_DECAY, fused=True)
    schedule = LambdaLR(optimiser, lambda step: min(10 * (step + 1), n_steps - step) / n_steps)

    for step, batch in enumerate(rng.choice(rows, (n_steps, BATCH_SIZE), p=sampling_probabilities)):
        expression = build_input_tensor(_downsample_batch(training, batch, rng), depth, device)
        dropout_mask = torch.as_tensor(rng.random(expression.shape, np.float32) >= GENE_DROPOUT, device=device)
        expression = (expression - centre) * (gain / (1 - GENE_DROPOUT)) * dropout_mask
        token_indices, log_weights = _sample_tokens(len(members) - 1, rng)
        logits = network(network.embed_tokens(expression, token_indices), log_weights.to(device))
        loss = functional.cross_entropy(logits + offset, torch.as_tensor(training.labels[batch], device=device).long())
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(shared_parameters, 1.0, foreach=True)
        optimiser.step()
        schedule.step()
        if step % 20 == 0:
            progress(step / n_steps)
    optimiser.zero_grad()
    _merge_standardisation(network.requires_grad_(False), centre, gain)
    return network


def _initialise_weights(network: TosicaNetwork, seed: int) -> None:
    generator = torch.Generator().manual_seed(seed)
    for module in network.modules():
        if isinstance(module, torch.nn.Linear):
            torch.nn.init.normal_(module.weight, std=0.5 * module.in_features**-0.5, generator=generator)
            torch.nn.init.zeros_(module.bias)
    for weights in network.tokens.weights:
        torch.nn.init.normal_(weights, std=0.05 * len(weights) ** -0.5, generator=generator)
    torch.nn.init.normal_(network.tokens.bias, std=0.2, generator=generator)
    torch.nn.init.normal_(network.cls_token, std=0.02, generator=generator)


def _initialise_attention(network: TosicaNetwork) -> None:
    """Initialise the class token to attend to pathways whose genes are highly expressed.

    A purely random initialisation is equally accurate, but its attention depends mostly on the seed.
    """
    # One zero-mean direction, which the centring in layer normalisation preserves, carries each pathway's total.
    axis = torch.zeros(WIDTH)
    axis[:2] = torch.tensor([1, -1]) / math.sqrt(2)
    network.tokens.bias[:, :2] = 0
    for weights in list(network.tokens.weights)[:-1]:
        weights += 0.25 * axis / math.sqrt(len(weights))
    head_offsets = torch.arange(0, WIDTH, WIDTH // N_HEADS)
    for block in (network.first, network.last):
        block.qkv.weight[head_offsets] = 0
        block.qkv.bias[head_offsets] = 1.3
        block.qkv.weight[WIDTH + head_offsets] = 1.3 * axis


def _compute_standardisation(cells: Cells, depth: float) -> torch.Tensor:
    """Return each gene's centre and gain, as a 2 × genes × 1 tensor.

    The mean standard deviation is added to each gene's, so that rare genes do not dominate.
    """
    mean, variance = compute_gene_moments(normalise_log1p(cells, depth))
    std = np.sqrt(variance)
    gain = (std > 0) / (std + (std[std > 0].mean() if std.any() else 1))
    return torch.tensor(np.stack([mean, gain])[:, :, None], dtype=torch.float32)


def _downsample_batch(training: TrainingSet, batch: np.ndarray, rng: np.random.Generator) -> Cells:
    """Return the cells of `batch` thinned to random depths, so that low depth alone does not produce hybrids."""
    cells = training.cells.take(batch)
    if training.scale != "counts":
        return cells
    depth_fractions = np.minimum(rng.uniform(MIN_DEPTH_FRACTION, 1.3, len(batch)), 1)
    return Cells.from_matrix(
        thin_counts(cells.values, depth_fractions, rng.integers(2**62, size=len(batch))), cells.totals * depth_fractions
    )


def _sample_tokens(n_pathways: int, rng: np.random.Generator) -> tuple[list[int], torch.Tensor]:
    """Return one step's token indices, and the log of how many tokens each key represents, class token first."""
    token_indices = rng.permutation(n_pathways)[:TOKENS_PER_STEP].tolist()
    log_weights = [0.0] + [math.log(n_pathways / len(token_indices)) for _ in token_indices]
    if rng.random() < ALL_GENE_TOKEN_PROBABILITY:
        token_indices.append(n_pathways)
        log_weights.append(0.0)
    return token_indices, torch.tensor([log_weights])


def _merge_standardisation(network: TosicaNetwork, centre: torch.Tensor, gain: torch.Tensor) -> None:
    """Merge each gene's centre and gain into the token weights, which then take unstandardised expression."""
    tokens = network.tokens
    for genes, weights, bias in zip(tokens.get_member_genes(), tokens.weights, tokens.bias, strict=True):
        weights *= gain[genes]
        bias -= centre[genes, 0] @ weights
