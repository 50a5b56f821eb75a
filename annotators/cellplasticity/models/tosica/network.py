"""TOSICA's network (Chen et al. 2023), which stores only the unmasked weights of the token embedding.

Attribute names are the keys of saved models.
"""

from collections.abc import Sequence
from typing import override

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cellplasticity.models.classifier import Cells
from cellplasticity.models.expression import normalise_log1p

WIDTH, N_HEADS = 48, 4
_EPSILON = 1e-6


def build_input_tensor(cells: Cells, depth: float, device: torch.device) -> Tensor:
    """Return log-normalised expression as a dense genes × cells tensor, so that a token selects whole rows."""
    return torch.as_tensor(normalise_log1p(cells, depth).toarray(order="F").T, device=device)


class TokenEmbedding(nn.Module):
    """A linear map for each token, of the genes in its entry of `members`.

    With `is_interleaved`, the concatenated outputs are read as width × tokens and transposed, as in the original
    program's models. Each token then mixes the outputs of many maps.
    """

    def __init__(self, members: Sequence[np.ndarray], is_interleaved: bool) -> None:
        super().__init__()
        self.sizes = [len(genes) for genes in members]
        self.is_interleaved = is_interleaved
        self.genes = nn.Buffer(torch.as_tensor(np.concatenate(members), dtype=torch.int64), persistent=False)
        self.weights = nn.ParameterList(torch.zeros(size, WIDTH) for size in self.sizes)
        self.bias = nn.Parameter(torch.zeros(len(members), WIDTH))

    def get_member_genes(self) -> list[Tensor]:
        return list(self.genes.split(self.sizes))

    @override
    def forward(self, expression: Tensor, token_indices: Sequence[int]) -> Tensor:
        """Map genes × cells `expression` to cells × len(`token_indices`) × `WIDTH` embeddings."""
        members = self.get_member_genes()
        projections = [expression.index_select(0, members[token]).T @ self.weights[token] for token in token_indices]
        tokens = torch.stack(projections, dim=1) + self.bias[list(token_indices)]
        return tokens.view(-1, WIDTH, len(token_indices)).mT if self.is_interleaved else tokens


class TransformerBlock(nn.Module):
    """A pre-norm transformer block."""

    def __init__(self) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(WIDTH, _EPSILON)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.proj = nn.Linear(WIDTH, WIDTH)
        self.norm2 = nn.LayerNorm(WIDTH, _EPSILON)
        self.fc1 = nn.Linear(WIDTH, 4 * WIDTH)
        self.fc2 = nn.Linear(4 * WIDTH, WIDTH)

    @override
    def forward(self, tokens: Tensor, rows: slice, log_weights: Tensor | None = None) -> Tensor:
        """Return the outputs of the tokens in `rows`. `log_weights` is added to each key's attention logits."""
        queries, keys, values = self._project_heads(tokens)
        mixed = functional.scaled_dot_product_attention(queries[:, :, rows], keys, values, log_weights)
        tokens = tokens[:, rows] + self.proj(mixed.transpose(1, 2).flatten(2))
        return tokens + self.fc2(functional.gelu(self.fc1(self.norm2(tokens))))

    def propagate_attention(self, tokens: Tensor, attribution: Tensor) -> Tensor:
        """Propagate the `attribution` of the leading output tokens to the inputs: half by attention, half by the
        residual connection.
        """
        queries, keys, _ = self._project_heads(tokens)
        queries = queries[:, :, : attribution.shape[1]] * keys.shape[-1] ** -0.5
        attended = (attribution[:, None, None] @ (queries @ keys.mT).softmax(dim=-1)).mean(dim=(1, 2))
        attended[:, : attribution.shape[1]] += attribution
        return attended / 2

    def _project_heads(self, tokens: Tensor) -> tuple[Tensor, ...]:
        return self.qkv(self.norm1(tokens)).unflatten(2, (3, N_HEADS, -1)).permute(2, 0, 3, 1, 4).unbind()


class TosicaNetwork(nn.Module):
    """A class token and gene-set tokens, two transformer blocks, and a linear head on the class token."""

    def __init__(self, members: Sequence[np.ndarray], n_types: int, is_interleaved: bool = False) -> None:
        super().__init__()
        self.tokens = TokenEmbedding(members, is_interleaved)
        self.cls_token = nn.Parameter(torch.zeros(1, 1, WIDTH))
        self.first, self.last = TransformerBlock(), TransformerBlock()
        self.norm = nn.LayerNorm(WIDTH, _EPSILON)
        self.head = nn.Linear(WIDTH, n_types)

    def embed_tokens(self, expression: Tensor, token_indices: Sequence[int] | None = None) -> Tensor:
        """Return the class token followed by the tokens in `token_indices` (by default all), from genes × cells
        `expression`.
        """
        tokens = self.tokens(expression, range(len(self.tokens.sizes)) if token_indices is None else token_indices)
        return torch.cat([self.cls_token.expand(len(tokens), 1, WIDTH), tokens], dim=1)

    @override
    def forward(self, tokens: Tensor, log_weights: Tensor | None = None) -> Tensor:
        """Return cells × types logits. The head reads only the class token, so the last block computes only that."""
        summary = self.last(self.first(tokens, slice(None), log_weights), slice(1), log_weights)
        return self.head(self.norm(summary[:, 0]))

    def compute_attention_rollout(self, tokens: Tensor) -> Tensor:
        """Return the class token's attention to each gene-set token, rolled out through both blocks."""
        attribution = self.last.propagate_attention(self.first(tokens, slice(None)), tokens.new_ones(len(tokens), 1))
        return self.first.propagate_attention(tokens, attribution)[:, 1:]
