"""Knock out a transcription factor, and propagate the effect through the regulatory network."""

from pydantic import Field

from cellplasticity.analyses._common.dependencies import get_baseline_dependency
from cellplasticity.analyses.regulators import RegulatorParameters
from cellplasticity.contract import Annotator, LayerDependency, Usage, lazy_import_function
from cellplasticity.contract.hooks import DefaultName, Dependencies, DerivedColumns, RequestValidator
from cellplasticity.contract.names import to_layer_name
from cellplasticity.parameters import Genes, Level, Names


class PerturbTfParameters(RegulatorParameters):
    genes: Genes | None = Field(None, description="The factors to perturb together. Without any, all are ranked.")
    root: Level | None = Field(None, description="Where development starts: a cell's name, or a cell type.")
    fates: Names | None = Field(None, description="The cell types in which it ends. By default, pseudotime's.")
    scale: float = Field(
        0.0, ge=0, le=10, description="What the factors' counts are multiplied by: 0 knocks out, 0.5 halves, 2 doubles."
    )
    classify: bool = Field(True, description="Score the propagated expression, which gives Phc before and after.")
    network: str | None = Field(None, description="The `tf_network` layer to build on. By default, one that agrees.")
    pseudotime: str | None = Field(None, description="The pseudotime layer to build on. By default, one that agrees.")
    baseline: str | None = Field(None, description="The `annotate` layer to build on. By default, the dataset's own.")
    seed: int = Field(0, ge=0, description="Seeds the randomised control.")


def _get_dependencies(parameters: PerturbTfParameters) -> dict[str, LayerDependency]:
    labels = {"label_key": parameters.label_key}
    sources = {"tfs": parameters.tfs, "prior": parameters.prior}
    if parameters.tfs is not None or parameters.prior is not None:
        # Without `edges`, a stored network with the same factors would match whatever its prior was.
        sources["edges"] = "any" if parameters.prior is None else "prior"
    dependencies = {
        "pseudotime": LayerDependency(
            "pseudotime", {"root": parameters.root, "fates": parameters.fates, **labels}, parameters.pseudotime
        ),
        "network": LayerDependency("tf_network", sources | labels, parameters.network),
    }
    if parameters.genes and parameters.classify:
        dependencies |= get_baseline_dependency(parameters)
    return dependencies


def _build_default_name(parameters: PerturbTfParameters) -> str:
    scale_suffix = "" if parameters.scale == 0 else f"_x{parameters.scale:g}"
    return to_layer_name(f"tf_{'+'.join(parameters.genes or ['ranking'])}{scale_suffix}")


ANNOTATOR = Annotator(
    name="perturb_tf",
    summary="Predict where cells move, and how Phc changes, without a transcription factor; or rank all (CellOracle).",
    parameters=PerturbTfParameters,
    run=lazy_import_function("cellplasticity.analyses.regulators.perturb_tf.run:run_perturb_tf"),
    version=4,
    guide="cellplasticity.analyses.regulators.perturb_tf.guide:GUIDE",
    figures="cellplasticity.analyses.regulators.perturb_tf.figures",
    usage=Usage(
        outputs="Columns: score, and perturb's. "
        "Tables: grid, scores, fates, genes, phc, composition, effects; or ranking.",
        example='genes=["Gata1"], root="HSC", tfs=["Gata1", "Spi1"]',
        positional="genes",
    ),
    hooks=(
        RequestValidator(lazy_import_function("cellplasticity.analyses.regulators.perturb_tf.run:validate_request")),
        Dependencies(
            _get_dependencies,
            validate=lazy_import_function("cellplasticity.analyses.regulators.perturb_tf.run:validate_dependencies"),
        ),
        DerivedColumns(lazy_import_function("cellplasticity.plasticity.annotation:derive_pair_column")),
        DefaultName(_build_default_name),
    ),
)
