"""The `annotate` annotator: type probabilities, fate bias, hybrids and Phc."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from cellplasticity.contract import Annotator, Route, Usage, lazy_import_function
from cellplasticity.contract.hooks import (
    ColumnRecogniser,
    DerivedColumns,
    FallbackInputs,
    RequestValidator,
    SurvivesSubset,
)
from cellplasticity.errors import InputError
from cellplasticity.messages import ParameterRef
from cellplasticity.parameters import Column, Columns, DesignParameters, Names, Pairs, Resource

# The parameters that `fit` takes.
TRAINING_PARAMETERS = (
    *("label_key", "broad_keys", "classifier", "gene_sets", "condition_key", "control", "sample_key", "donor_key"),
    *("n_folds", "in_sample", "seed", "device", "matrix", "gene_key"),
)
_CALL_COLUMNS = ("pred", "runner_up", "confidence", "entropy", "hybrid", "hybrid_pair")
_OTHER_COLUMNS_PATTERN = (
    r"fit|fold|shift|doublet(_score)?|in_phc|unknown_reason|novel_group|hybrid_chance|mixture(_type)?|mixed"
)
_OTHER_COLUMNS_PATTERN += r"|spillover_score|probabilities|reference_embedding|prob_.+|(bias|hybrid)_.+_vs_.+"


class AnnotateParameters(DesignParameters):
    label_key: Column | None = Field(
        None, description="The obs column of cell types, in the reference if there is one. Found by default."
    )
    broad_keys: Columns | None = Field(
        None, description="obs columns of coarser types. label_key may also be a list, from the coarsest to the finest."
    )
    reference: Annotated[Any, Resource("reference")] = Field(
        None, description="A saved model or a labelled dataset to learn from, in place of this dataset's labels."
    )
    adapt: bool = Field(
        True,
        description="Find novel groups, and remove an outside reference's platform effect. Off scores each cell alone.",
    )
    abundances: Literal["auto", "equal", "reference"] = Field(
        "auto", description="Whether common types are favoured. By default only in the dataset that was trained on."
    )
    doublets: Literal["drop", "keep"] = Field("drop", description="Whether likely doublets are left out of Phc.")
    spillover: Literal["drop", "keep"] = Field(
        "drop", description="Whether cells that are mixed by a neighbour's RNA, in tissue, are left out of Phc."
    )
    section_key: Column | None = Field(
        None, description="The obs column of tissue sections, or none. By default, any named like a section or sample."
    )
    probabilities: str | None = Field(None, description="An obsm key whose probabilities to use, with no model.")
    types: Names | None = Field(None, description="The names of those probabilities' columns, if they have none.")
    classifier: Literal["default", "tosica", "capybara"] = Field("default", description="The kind of model to train.")
    gene_sets: Annotated[Any, Resource("gene_sets")] = Field(
        None, description="Sets that explain the calls: a GMT file or a library. By default, learned modules."
    )
    pairs: Pairs | None = Field(None, description="The pairs of types to report, as A:B. By default, all.")
    hybrid_low: float = Field(0.4, ge=0, le=0.5, description="The lowest bias of a hybrid.")
    hybrid_high: float = Field(0.6, ge=0.5, le=1, description="The highest bias of a hybrid.")
    transition: float = Field(0.5, ge=0.05, lt=1, description="A cell is on a transition when pA + pB exceeds this.")
    bias_scaling: Literal["ratio", "authors"] = Field(
        "ratio", description="ratio is pA / (pA + pB). authors is the scaling of Wen et al.'s script."
    )
    in_sample: bool = Field(
        False, description="Score cells with a model that was trained on them, as Wen et al. do. It biases Phc."
    )
    cross_species: bool = Field(False, description="Accept a reference from another species.")
    n_folds: int | None = Field(
        None, ge=2, le=20, description="The most models that each leave some samples out. By default, 5 to 20."
    )
    seed: int = Field(0, ge=0, lt=2**32, description="Seeds TOSICA and Capybara. The default classifier needs none.")
    # Excluded from the recorded parameters, so that it affects neither the layer id nor reuse.
    device: Literal["auto", "cpu", "cuda"] | None = Field(
        None, exclude=True, description="Where TOSICA runs. By default, on a GPU if PyTorch can use one."
    )

    @model_validator(mode="before")
    @classmethod
    def _split_levels(cls, values: Any) -> Any:
        """Split a list given as `label_key` into `broad_keys` and its last entry."""
        if not isinstance(keys := values.get("label_key"), list | tuple):
            return values
        return values | {"label_key": keys[-1] if keys else None} | ({"broad_keys": keys[:-1]} if keys[1:] else {})

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if self.reference is not None and self.probabilities:
            raise InputError(t"give a {ParameterRef('reference')} or {ParameterRef('probabilities')}, and not both")
        if self.types and not self.probabilities:
            raise InputError(
                t"{ParameterRef('types')} names the columns of {ParameterRef('probabilities')}, which was not given"
            )
        if (self.control or self.contrasts) and not self.condition_key:
            raise InputError(
                t"{ParameterRef('control')} and {ParameterRef('contrasts')} need {ParameterRef('condition_key')}, "
                t"the column that holds the conditions"
            )
        return self


class PairQuery(BaseModel, extra="forbid"):
    type_a: str
    type_b: str


class SampleQuery(BaseModel, extra="forbid"):
    sample: str


def find_generated_columns(names: set[str]) -> dict[str, str]:
    """Return the layer name of each of the column `names` that annotate or a knockout generated.

    Columns are attributed to a layer only if its prefix has all of `_CALL_COLUMNS`.
    """
    layer_by_column: dict[str, str] = {}
    for match in filter(None, (re.fullmatch(r"(cp_(?:(.+)_)?)runner_up", name) for name in names)):
        if all(match[1] + call in names for call in _CALL_COLUMNS):
            level_pattern = _build_level_columns_pattern(names, match[1])
            pattern = f"{re.escape(match[1])}({'|'.join(_CALL_COLUMNS)}|{_OTHER_COLUMNS_PATTERN}{level_pattern})"
            layer_by_column |= {name: match[2] or "annotate" for name in names if re.fullmatch(pattern, name)}
    return layer_by_column


def _build_level_columns_pattern(names: set[str], prefix: str) -> str:
    """Return regex alternatives for the columns of coarser levels, which unlike a layer have no `runner_up`."""
    matches = (re.fullmatch(f"{re.escape(prefix)}(.+_)hybrid_pair", name) for name in names)
    stems = [match[1] for match in matches if match and f"{prefix}{match[1]}runner_up" not in names]
    return "".join(f"|{re.escape(stem)}(pred|hybrid(_pair)?|prob_.+)" for stem in stems)


_DRIVERS_ROUTE = Route(
    "drivers",
    "The genes and gene sets that tell two types apart. Empty for probabilities that came with no model.",
    lazy_import_function("cellplasticity.analyses.annotate.on_request:get_drivers"),
    PairQuery,
)
_SAMPLE_ROWS_ROUTE = Route(
    "sample_rows",
    "The row numbers of the cells of one sample, as named in the table samples.",
    lazy_import_function("cellplasticity.analyses.annotate.on_request:find_sample_rows"),
    SampleQuery,
)
ANNOTATOR = Annotator(
    name="annotate",
    summary="Give each cell type probabilities, its fate bias and a hybrid flag, and each pair of types its Phc.",
    parameters=AnnotateParameters,
    run=lazy_import_function("cellplasticity.analyses.annotate.run:run_annotate"),
    version=4,
    guide="cellplasticity.analyses.annotate.guide:GUIDE",
    figures="cellplasticity.analyses.annotate.figures",
    usage=Usage(
        outputs="Columns: pred, runner_up, confidence, entropy, fit, unknown_reason, novel_group, hybrid, hybrid_pair, "
        "hybrid_chance, mixture, mixture_type, mixed, doublet, doublet_score, spillover_score, in_phc, fold, "
        "and prob_, bias_ and hybrid_ of types and pairs. "
        "In obsm: probabilities and, from a reference, reference_embedding. "
        "Tables: phc, phc_ranges, phc_samples, samples, overall, comparison, shared_programme, absent_types, "
        "proportions, conditions, confusion, ecdf, doublets, novel_groups, attention, driver_genes, driver_gene_sets.",
        example='label_key="cell_type", condition_key="condition", control="ctrl"',
        positional="label_key",
    ),
    hooks=(
        RequestValidator(lazy_import_function("cellplasticity.analyses.annotate.validation:validate_request")),
        DerivedColumns(
            lazy_import_function("cellplasticity.analyses.annotate.on_request:derive_column"), open_kinds=("lean",)
        ),
        FallbackInputs(lazy_import_function("cellplasticity.analyses.annotate.training:get_fallback_inputs")),
        ColumnRecogniser(find_generated_columns),
        SurvivesSubset(lazy_import_function("cellplasticity.analyses.annotate.recount:recount_calls")),
        _DRIVERS_ROUTE,
        _SAMPLE_ROWS_ROUTE,
    ),
)
