"""Reader of a project directory that the original TOSICA program wrote."""

import pickle
import re
from pathlib import Path

import numpy as np
import torch

from cellplasticity.contract import make_caution, make_detail
from cellplasticity.errors import InputError
from cellplasticity.io.readers.text import detect_separator, read_lines, split_rows
from cellplasticity.messages import ParameterRef
from cellplasticity.models.classifier import Arrays
from cellplasticity.models.model import Model
from cellplasticity.models.tosica.classifier import TosicaClassifier
from cellplasticity.models.tosica.network import WIDTH

_CHECKPOINT_PATTERN = re.compile(r"model-(\d+)\.pth")
_BLOCKS = ("first", "last")
_NOTES = [
    make_caution(
        "uncalibrated",
        "This model was trained by the original TOSICA. Its probabilities are not calibrated, it calls no cell "
        "unknown, and it does not record its training cells: scoring those understates their hybrids.",
    ),
]
_INTERLEAVED_NOTE = make_detail(
    "no_attention", "Each token of this model reads genes of many pathways, so it has no pathway attention to show."
)


def load_original_model(path: Path) -> Model:
    """Load the checkpoint `model-<epoch>.pth` at `path`, or the last epoch if `path` is a project directory."""
    checkpoint = _find_last_checkpoint(path) if path.is_dir() else path
    directory, state = checkpoint.parent, _read_state(checkpoint)
    n_genes = state["feature_embed.fe.weight"].shape[1]
    arrays = _extract_sparse_tokens(state)
    is_interleaved = bool(arrays["dealt"][0])
    # The last token reads every gene.
    pathways = (
        [] if is_interleaved else _read_names(directory / "pathway.csv", len(arrays["member_counts"]), "tokens")[:-1]
    )
    arrays |= {_translate_weight_name(name): value for name, value in state.items()}
    arrays |= {"token_names": np.array(pathways, dtype=str), "depth": np.array([1e4])}
    genes = _read_genes(directory / "gene2token_weights.csv", n_genes)
    try:
        network = TosicaClassifier.from_arrays(arrays)
    except (KeyError, RuntimeError) as error:
        raise _build_architecture_error(checkpoint) from error
    return Model(
        classifier="tosica",
        members=[network],
        types=_read_names(directory / "label_dictionary.csv", len(state["head.bias"]), "types"),
        genes=genes,
        n_unnamed_genes=0 if genes else n_genes,
        scale="log",
        notes=[*_NOTES, _INTERLEAVED_NOTE] if is_interleaved else _NOTES,
    )


def _translate_weight_name(original_name: str) -> str:
    """Convert a state-dict key of the original program to that of `TosicaNetwork`."""
    return re.sub(r"^blocks\.([01])\.(attn\.|mlp\.)?", lambda match: f"{_BLOCKS[int(match[1])]}.", original_name)


def _find_last_checkpoint(directory: Path) -> Path:
    epochs = {
        int(match[1]): file for file in directory.iterdir() if (match := _CHECKPOINT_PATTERN.fullmatch(file.name))
    }
    if not epochs:
        raise InputError(f"{directory.name!r} holds no model-<epoch>.pth. Give the project folder that TOSICA wrote.")
    return epochs[max(epochs)]


def _read_state(checkpoint: Path) -> Arrays:
    try:
        state = torch.load(checkpoint, map_location="cpu", weights_only=True)
    except (OSError, EOFError, RuntimeError, KeyError, pickle.UnpicklingError) as error:
        raise InputError(
            f"{checkpoint.name!r} is damaged, or holds more than plain weights. Copy it again, or name another epoch."
        ) from error
    if not (
        isinstance(state, dict)
        and state.keys() >= {"cls_token", *(f"feature_embed.fe.{part}" for part in ("weight", "mask", "bias"))}
        and state["cls_token"].shape[-1] == WIDTH
        and sum(name.endswith("qkv.weight") for name in state) == len(_BLOCKS)
    ):
        raise _build_architecture_error(checkpoint)
    return {name: value.numpy() for name, value in state.items()}


def _build_architecture_error(checkpoint: Path) -> InputError:
    return InputError(
        t"{checkpoint.name!r} is not a TOSICA network of the published shape (width {WIDTH}, two blocks). "
        t"Train one here with {ParameterRef('classifier', 'tosica')}."
    )


def _extract_sparse_tokens(state: Arrays) -> Arrays:
    """Return the unmasked weights of the token embedding, as one small matrix per group of 48 outputs.

    Output `d·T + t` is dimension d of token t, but the original masks outputs `48·p` to `48·p + 47` with pathway p.
    Either grouping gives the same function; the one with fewer weights is the one that this model's mask follows.
    """
    mask, weight, bias = (state[f"feature_embed.fe.{part}"] for part in ("mask", "weight", "bias"))
    weight *= mask
    outputs = np.arange(len(bias))
    groupings = {False: outputs.reshape(WIDTH, -1).T, True: outputs.reshape(-1, WIDTH)}
    members = {
        is_interleaved: [np.flatnonzero(mask[group].any(axis=0)) for group in groups]
        for is_interleaved, groups in groupings.items()
    }
    is_interleaved = sum(map(len, members[True])) <= sum(map(len, members[False]))
    groups, genes = groupings[is_interleaved], members[is_interleaved]
    return {
        "member_genes": np.concatenate(genes),
        "member_counts": np.array([len(token_genes) for token_genes in genes]),
        "member_weights": np.vstack(
            [weight[np.ix_(group, token_genes)].T for group, token_genes in zip(groups, genes, strict=True)]
        ),
        "tokens.bias": bias[groups],
        "dealt": np.array([is_interleaved]),
    }


def _read_names(path: Path, expected_count: int, item_kind: str) -> list[str]:
    """Read `expected_count` unique names from a table of (zero-based index, name) rows."""
    lines = read_lines(path, f"TOSICA project's list of {item_kind}")
    rows = [row.cells for row in split_rows(lines, detect_separator(lines), path.name)]
    indexed_names = [(int(cells[0]), cells[1]) for cells in rows if len(cells) == 2 and cells[0].isdecimal()]
    names = dict(indexed_names)
    if (
        sorted(index for index, _ in indexed_names) != list(range(expected_count))
        or len(set(names.values())) != expected_count
    ):
        raise InputError(
            f"{path.name!r} should name the network's {expected_count} {item_kind} once each, numbered from 0, but has "
            f"{len(indexed_names)} rows of a number and a name. Use the file that TOSICA wrote with these weights."
        )
    return [names[index] for index in range(expected_count)]


def _read_genes(path: Path, expected_count: int) -> list[str]:
    """Read the gene names, or return an empty list: the original program writes `path` only when it predicts."""
    if not path.exists():
        return []
    lines = read_lines(path, "TOSICA project's table of gene weights")
    rows = split_rows(lines, detect_separator(lines), path.name)
    header = next((row.cells for row in rows if len(row.cells) > 2), [])
    if len(header) != expected_count + 1:
        raise InputError(
            f"{path.name!r} names {max(len(header) - 1, 0):,} genes, but the network reads {expected_count:,}. "
            "Remove the file and give a query with the training genes in order."
        )
    return header[1:]
