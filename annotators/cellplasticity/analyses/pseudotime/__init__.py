"""Order cells from a root, compute their fate probabilities, and fit trends along pseudotime."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, NotRequired, TypedDict

from pydantic import BeforeValidator, Field

from cellplasticity.analyses._common.dependencies import get_hybrids_dependency
from cellplasticity.contract import Annotator, LayerDependency, Usage, lazy_import_function
from cellplasticity.contract.hooks import Dependencies, RequestValidator, SurvivesSubset
from cellplasticity.parameters import Column, DesignParameters, Genes, Level, Names, Resource, TypeColumn

if TYPE_CHECKING:
    from cellplasticity.dataset.design_summary import DesignSummary

DirectionSource = Literal["time", "velocity", "pseudotime"]
# The fate of the walks that end in a branch that is not among the fates.
OTHER_FATE = "other"


class PseudotimeInfo(TypedDict):
    root_cell: str
    # The column names of the `fates` and `lineages` arrays.
    fates: list[str]
    lineages: list[str]
    n_components: int
    label_key: NotRequired[str | None]
    # What directed the walks, and the column or matrix of that source. Layers before version 3 lack them.
    direction: NotRequired[DirectionSource]
    time_key: NotRequired[str | None]
    velocity_key: NotRequired[str | None]
    # The pairs of types in the table `headings`.
    pairs: NotRequired[list[list[str]]]
    # Only with the table `heading_comparison`.
    design: NotRequired[DesignSummary | None]


def describe_direction(source: DirectionSource, key: str | None) -> str:
    return {"time": f"the time points in {key!r}", "velocity": f"the RNA velocity in {key!r}"}.get(source, source)


def _split_lineages(value: Any) -> Any:
    entries = value.split(";") if isinstance(value, str) else value
    return [entry for entry in entries if str(entry).strip()] if isinstance(entries, list | tuple) else entries


class PseudotimeParameters(DesignParameters):
    root: Level | None = Field(None, description="Where development starts: a cell's name, or a cell type.")
    label_key: TypeColumn | None = Field(None, description="The column of cell types. By default, the annotation's.")
    fates: Names | None = Field(None, description="The cell types in which it ends. Found by default.")
    terminals: Names | None = Field(None, description="Further ends, as single cells' names or as types.")
    direction: Literal["auto", "time", "velocity", "pseudotime"] = Field(
        "auto", description="What says which way cells go. By default, time points if there are any, else pseudotime."
    )
    time_key: Column | None = Field(None, description="The column of real time points. Found by default.")
    velocity_key: str | None = Field(
        None, description="The layer or obsm key of RNA velocity that was already computed. Giving it selects velocity."
    )
    lineages: Annotated[list[Names], BeforeValidator(_split_lineages)] | None = Field(
        None, description="Lineages as cell types, as in 'HSC, GMP; HSC, MEP'. By default, one leads to each fate."
    )
    genes: Genes | None = Field(None, description="Genes to follow. By default, those that change most.")
    gene_sets: Annotated[Any, Resource("gene_sets")] = Field(
        None, description="Gene sets to follow: a GMT file, or a library's name."
    )
    gene_set: Names | None = Field(None, description="Follow only these sets of `gene_sets`.")
    regulons: Names | None = Field(None, description="Regulons of the regulons layer to follow, as Gata1(+) or Gata1.")
    hybrids: bool | None = Field(None, description="Follow the share of hybrids. By default, if `annotate` has run.")
    baseline: str | None = Field(None, description="The `annotate` layer whose hybrids are followed.")
    use_rep: str | None = Field(None, description="An obsm key, such as a batch-corrected PCA. By default, 30 new PCs.")
    n_neighbours: int = Field(30, ge=5, le=200, description="Neighbours of each cell.")
    n_components: int | None = Field(
        None, ge=1, le=30, description="Diffusion components. By default, those before the widest gap among nine."
    )
    n_waypoints: int = Field(500, ge=50, le=2000, description="Cells from which distances are measured.")


def _get_dependencies(parameters: PseudotimeParameters) -> dict[str, LayerDependency]:
    dependencies = {"regulons": LayerDependency("regulons")} if parameters.regulons else {}
    if parameters.hybrids is None and not parameters.baseline:
        # If hybrids were not requested, any annotate layer will do: `label_key` only names roots and fates here.
        return dependencies | {"baseline": LayerDependency("annotate", optional=True)}
    return dependencies | get_hybrids_dependency(parameters)


ANNOTATOR = Annotator(
    name="pseudotime",
    summary="Order cells from a root, give their fates and where hybrids are heading, and draw trends per condition.",
    parameters=PseudotimeParameters,
    run=lazy_import_function("cellplasticity.analyses.pseudotime.run:run_pseudotime"),
    version=4,
    guide="cellplasticity.analyses.pseudotime.guide:GUIDE",
    figures="cellplasticity.analyses.pseudotime.figures",
    usage=Usage(
        outputs="Columns: the pseudotime, stage, likeliest_fate, entropy, fate_ of each fate, and for hybrids "
        "heading, heading_pair and predicted. "
        "Tables: fates, types, fate_genes, directions, headings, heading_comparison, trends.",
        example='root="HSC", genes=["Gata1"]',
        positional="root",
    ),
    hooks=(
        RequestValidator(lazy_import_function("cellplasticity.analyses.pseudotime.run:validate_request")),
        Dependencies(_get_dependencies),
        SurvivesSubset(),
    ),
)
