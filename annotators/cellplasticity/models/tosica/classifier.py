"""TOSICA's network behind the `TrainableClassifier` protocol."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar, Self, override

import numpy as np
import torch

from cellplasticity.contract import Progress
from cellplasticity.errors import InputError
from cellplasticity.messages import ParameterRef
from cellplasticity.models.classifier import Arrays, Cells, Prediction, TrainingSet
from cellplasticity.models.expression import compute_target_depth
from cellplasticity.models.tokens import find_coexpression_modules
from cellplasticity.models.tosica.network import TosicaNetwork, build_input_tensor
from cellplasticity.models.tosica.training import train_network
from cellplasticity.numerics.torch_runtime import select_device, use_single_thread

# The published limits. `MAX_TOKENS` includes the token that reads all genes.
MAX_TOKENS, MIN_GENES, MAX_GENES = 300, 5, 300
_CELLS_PER_BATCH = 128
# On a CPU, the transformer blocks are fastest when a batch of tokens fits in the cache.
_TOKENS_PER_CPU_BATCH = 2400


@dataclass(frozen=True)
class TosicaClassifier:
    """One fold's trained network.

    Its input is log1p of expression normalised to `depth` molecules; a `depth` of 0 means scaled values. `network`
    stays on the CPU, so that a model can be loaded, saved and sent to workers without a GPU.
    """

    has_native_calls: ClassVar[bool] = False
    supports_leave_one_out: ClassVar[bool] = False
    network: TosicaNetwork
    tokens: Sequence[str]
    depth: float
    # The argument of `select_device` for inference. It is not saved with the model.
    device_name: str | None = None

    @classmethod
    def train(cls, training: TrainingSet, folds: Sequence[np.ndarray], progress: Progress) -> list[Self]:
        device = select_device(training.device_name)
        if training.gene_sets is None:
            pathways = find_coexpression_modules(training)
        else:
            pathways = select_pathways(training.gene_sets)
        members = [*pathways.values(), np.arange(len(training.genes))]
        depth = compute_target_depth(training.cells, training.scale)

        def report_progress(fold: int, fraction: float) -> None:
            progress((fold + fraction) / len(folds), f"Training TOSICA, model {fold + 1} of {len(folds)}")

        networks = (
            train_network(training, rows, members, depth, device, partial(report_progress, fold))
            for fold, rows in enumerate(folds)
        )
        return [cls(network.cpu(), [*pathways], depth, training.device_name) for network in networks]

    def predict(self, cells: Cells) -> Prediction:
        return Prediction(self._run_inference(self._device_network, cells, self.network.head.out_features))

    def compute_attention(self, cells: Cells) -> np.ndarray:
        return self._run_inference(self._device_network.compute_attention_rollout, cells, len(self.tokens))

    @cached_property
    def _device_network(self) -> TosicaNetwork:
        """`network`, or its copy on the GPU."""
        device = select_device(self.device_name)
        return self.network if device.type == "cpu" else deepcopy(self.network).to(device)

    @override
    def __getstate__(self) -> dict[str, Any]:
        # A cluster worker selects a device for itself.
        return {name: value for name, value in vars(self).items() if name != "_device_network"}

    @use_single_thread()
    @torch.inference_mode()
    def _run_inference(self, forward: Callable[[torch.Tensor], torch.Tensor], cells: Cells, width: int) -> np.ndarray:
        """Apply `forward` to the token embeddings of `cells` in batches, and return its first `width` columns."""
        network = self._device_network
        device = network.cls_token.device
        outputs = np.empty((len(cells), width), np.float32)
        for start in range(0, len(cells) if width else 0, _CELLS_PER_BATCH):
            rows = np.arange(start, min(start + _CELLS_PER_BATCH, len(cells)))
            tokens = network.embed_tokens(build_input_tensor(cells.take(rows), self.depth, device))
            parts = tokens.split(max(1, _TOKENS_PER_CPU_BATCH // tokens.shape[1])) if device.type == "cpu" else [tokens]
            outputs[rows] = torch.cat([forward(part)[:, :width] for part in parts]).cpu().numpy()
        return outputs

    def to_arrays(self) -> Arrays:
        tokens = self.network.tokens
        state = {name: value for name, value in self.network.state_dict().items() if "tokens.weights" not in name}
        state |= {"member_genes": tokens.genes, "member_weights": torch.cat(list(tokens.weights))}
        return {name: value.numpy() for name, value in state.items()} | {
            "member_counts": np.array(tokens.sizes),
            "dealt": np.array([tokens.is_interleaved]),
            "token_names": np.array(self.tokens, dtype=str),
            "depth": np.array([self.depth]),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        split_indices = np.cumsum(arrays["member_counts"])[:-1]
        network = TosicaNetwork(
            np.split(arrays["member_genes"], split_indices), len(arrays["head.bias"]), bool(arrays["dealt"][0])
        )
        weights = np.split(arrays["member_weights"], split_indices)
        state = {**arrays, **{f"tokens.weights.{token}": part for token, part in enumerate(weights)}}
        network.load_state_dict({name: torch.tensor(state[name]) for name in network.state_dict()})
        names = [str(name) for name in arrays["token_names"]]
        return cls(network.requires_grad_(False), names, float(arrays["depth"][0]))


def select_pathways(gene_sets: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the largest `gene_sets` within the published size limits, at most `MAX_TOKENS` − 1 of them."""
    eligible_names = [name for name, genes in gene_sets.items() if MIN_GENES <= len(genes) <= MAX_GENES]
    if not eligible_names:
        raise InputError(
            t"None of the {len(gene_sets):,} gene sets has {MIN_GENES} to {MAX_GENES} of the dataset's genes, as "
            t"TOSICA's tokens need. Give gene sets for this species, or leave {ParameterRef('gene_sets')} out to "
            t"learn modules."
        )
    largest_names = sorted(eligible_names, key=lambda name: (-len(gene_sets[name]), name))[: MAX_TOKENS - 1]
    return {name: gene_sets[name] for name in largest_names}
