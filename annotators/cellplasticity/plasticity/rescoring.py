"""Rescoring of modified cells with the model of an annotate layer."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from cellplasticity.contract import Result
from cellplasticity.contract.layer import Layer
from cellplasticity.contract.patch import Patch
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.design import Design
from cellplasticity.errors import InputError
from cellplasticity.messages import AnalysisRef, HostText
from cellplasticity.models.model import Model
from cellplasticity.models.scoring import Scorer
from cellplasticity.plasticity.annotation import Annotation, get_boundary_arrays
from cellplasticity.plasticity.calls import Pair, find_pairs
from cellplasticity.plasticity.info import AnnotateInfo, RescoredInfo
from cellplasticity.plasticity.phc import build_phc_table
from cellplasticity.plasticity.rescored_calls import Rescoring

MODEL_PREFIX = "model/"
# If more than this fraction of the cells changed, a full layer is as fast to store as a patch.
_MAX_PATCHED_FRACTION = 0.8


def has_model(layer: Layer) -> bool:
    return any(key.startswith(MODEL_PREFIX) for key in layer.arrays)


def require_model(layer: Layer) -> None:
    if not has_model(layer):
        origin = HostText("obsm", panel="a stored matrix")
        raise InputError(
            t"The layer {layer.name!r} took its probabilities from {origin}, so it has no model to score changed "
            t"cells with. Run {AnalysisRef('annotate')} from labels or from a reference."
        )


def get_model(layer: Layer) -> Model:
    """Return the model stored in an annotate layer, which is cached on the layer."""
    if "model" not in layer.memo:
        require_model(layer)
        keys = [key for key in layer.arrays if key.startswith(MODEL_PREFIX)]
        layer.memo["model"] = Model.from_arrays({key.removeprefix(MODEL_PREFIX): layer.arrays[key] for key in keys})
    return layer.memo["model"]


def get_scorer(layer: Layer[AnnotateInfo], data: Dataset) -> Scorer:
    """Return a cached scorer that, with the layer's `fold` column, reproduces the layer's scores."""
    scorer = layer.memo.get("scorer")
    if scorer is None or scorer.data.genes is not data.genes:
        groups = Design.from_parameters(data, layer.parameters).individual
        cross_species = layer.parameters["cross_species"]
        scorer = Scorer(get_model(layer), data, groups, cross_species, abundances=Annotation(layer).abundances)
        layer.memo["scorer"] = scorer
    return scorer


def build_rescored_result(baseline: Annotation, rescoring: Rescoring) -> Result:
    """Return the baseline's columns and `phc` table after `rescoring`, with each cell's shift and the earlier Phc.

    The `info` is a `RescoredInfo`.
    """
    before, after = rescoring.before, rescoring.after
    base, pairs = baseline.layer, find_pairs(baseline.pairs, before.types)
    with ThreadPoolExecutor(1) as pool:
        pending_columns = pool.submit(_build_columns, base, rescoring, pairs)
        if (cached := base.memo.get("phc", (None,)))[0] is not before:
            cached = base.memo["phc"] = before, build_phc_table(before), before.list_derivable_columns()
        columns_before = {f"{name}_before": cached[1][name] for name in ("n_cells", "n_hybrid", "phc")}
        phc = build_phc_table(after).assign(**columns_before)
    info: RescoredInfo = {
        "types": before.types,
        "pairs": [list(pair) for pair in baseline.pairs],
        "baseline_parameters": baseline.parameters,
    }
    if before.levels:
        info["levels"] = {level: list(parents) for level, parents in before.levels.items()}
    return replace(
        pending_columns.result(),
        array_columns=after.array_columns,
        tables={"phc": phc},
        arrays=get_boundary_arrays(after),
        info=info,
        listed=["shift", *after.list_sidebar_columns(pairs)],
        on_request=cached[2],
    )


def _build_columns(base: Layer, rescoring: Rescoring, pairs: list[Pair]) -> Result:
    """Return a result with only the per-cell values. They are a patch on `base` where that is valid and smaller."""
    after, changed, rows, obs = rescoring.after, rescoring.changed, rescoring.rows, {"shift": rescoring.shifts}
    # A patch is invalid with the authors' scaling, where a cell's bias depends on other cells, or on a baseline
    # from an older version that does not have all the columns.
    is_patchable = not after.thresholds.authors_scaling and 0 < len(rows) <= _MAX_PATCHED_FRACTION * len(after.fit)
    if is_patchable and (columns := changed.build_columns(pairs)).keys() <= base.columns.keys():
        return Result(obs, patch=Patch(base, rows, columns, {"probabilities": changed.probabilities}))
    return Result(obs | after.build_columns(pairs), {"probabilities": after.probabilities})
