"""Fit a linear regulatory network per cluster, which transcription-factor knockouts reuse."""

from typing import Literal, TypedDict

from pydantic import Field

from cellplasticity.analyses.regulators import RegulatorParameters
from cellplasticity.contract import Annotator, Usage, lazy_import_function
from cellplasticity.contract.hooks import RequestValidator


class NetworkInfo(TypedDict):
    """The `info` of a tf_network layer."""

    # In the order of the stored coefficient matrices.
    clusters: list[str]
    regulators: list[str]
    edges: Literal["prior", "any"]
    label_key: str | None


class NetworkParameters(RegulatorParameters):
    edges: Literal["prior", "any"] | None = Field(
        None, description="Choose among the prior's edges, or among any. By default, the prior's if there is one."
    )
    use_rep: str | None = Field(None, description="An obsm key, such as a batch-corrected PCA. By default, 30 new PCs.")
    basis: str | None = Field(None, description="The obsm key of the embedding that cells move on. Found by default.")
    max_cells: int = Field(5000, ge=100, le=30_000, description="The most cells that are simulated.")
    max_genes: int = Field(2000, ge=50, le=5000, description="The most variable genes modelled beside the factors.")
    max_edges: int = Field(10_000, ge=10, le=200_000, description="The most edges in a cluster's network.")
    seed: int = Field(0, ge=0, description="Seeds the sampling of cells and the bootstraps.")


ANNOTATOR = Annotator(
    name="tf_network",
    summary="Fit the regulatory network of each cluster, which perturb_tf builds on (CellOracle).",
    parameters=NetworkParameters,
    run=lazy_import_function("cellplasticity.analyses.regulators.tf_network.run:run_tf_network"),
    version=2,
    guide="cellplasticity.analyses.regulators.tf_network.guide:GUIDE",
    figures="cellplasticity.analyses.regulators.tf_network.figures",
    usage=Usage(outputs="Tables: edges, hubs.", example='tfs=["Gata1", "Spi1"]'),
    hooks=(
        RequestValidator(lazy_import_function("cellplasticity.analyses.regulators.tf_network.run:validate_request")),
    ),
)
