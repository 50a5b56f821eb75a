"""User-facing text of `embedding`: its question, finding and methods."""

from cellplasticity.contract.guide import Finding, Guide, Question

GUIDE = Guide(
    "A map of the cells",
    [Question("What do the cells look like on a new map?", primary_fields=("use_rep",))],
    lambda layer: Finding("The cells were laid out on a new map."),
    lambda layer: f"Cells were laid out by t-SNE of {layer.parameters['use_rep'] or 'principal components'}.",
    ["van der Maaten and Hinton, Journal of Machine Learning Research 9:2579, 2008 (t-SNE)"],
)
