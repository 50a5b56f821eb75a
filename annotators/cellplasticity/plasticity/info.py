"""The `info` of an annotate layer, and of the layers that rescore its cells."""

from typing import TYPE_CHECKING, Any, Literal, NotRequired, TypedDict

if TYPE_CHECKING:
    from cellplasticity.dataset.design_summary import DesignSummary
    from cellplasticity.models.coverage import GeneCoverage

# The short name of the obsm array of a query's coordinates on its reference's map.
REFERENCE_EMBEDDING = "reference_embedding"


class CallsInfo(TypedDict):
    """The keys that an annotate layer shares with its knockouts."""

    types: list[str]
    # The pairs of types whose columns are stored, with most hybrids first.
    pairs: list[list[str]]
    # For each coarser level, the parent of each of `types`.
    levels: NotRequired[dict[str, list[str]]]


class RescoredInfo(CallsInfo):
    """The `info` of a layer that rescored some of an annotate layer's cells."""

    baseline_parameters: dict[str, Any]


class AnnotationInfo(CallsInfo, total=False):
    """The keys that `Annotation` reads, from either an annotate layer or a layer that rescored one."""

    baseline_parameters: dict[str, Any]
    label_key: str | None
    control: str | None
    n_cells: int
    abundances: Literal["equal", "reference"]


class PerturbationInfo(TypedDict):
    """The keys that the before-and-after figures read."""

    targets: str
    # None if the genes were not all scaled by one factor.
    scale: float | None


class ModelInfo(TypedDict, total=False):
    """How a model was applied. A layer made from given probabilities has none of these keys."""

    classifier: str
    abundances: Literal["equal", "reference"]
    coverage: GeneCoverage
    # `Adaptation.shift`, or None if no platform effect was removed.
    platform_shift: float | None
    matrix: str
    matrix_kind: str
    gene_key: str | None
    n_genes: int
    n_other_features: int
    species: str | None


class SourceInfo(ModelInfo):
    """Where the probabilities came from."""

    source: Literal["labels", "reference", "probabilities"]
    # Held-out accuracy, log loss and the like. Empty without labels.
    quality: dict[str, Any]


class AnnotateInfo(CallsInfo, SourceInfo):
    """The `info` of an annotate layer."""

    label_key: str | None
    control: str | None
    n_cells: int
    n_unscored: int
    n_unknown: int
    # Format-1 layers lack it.
    n_doublet: NotRequired[int]
    n_hybrid: int
    # Older layers lack the next four. Cells in no Phc because the control lacks their type, or for their quality.
    n_not_in_control: NotRequired[int]
    n_low_quality: NotRequired[int]
    # It is 0 without a model, and for a model that does not record its training cells.
    n_training_cells: NotRequired[int]
    design: NotRequired[DesignSummary | None]
