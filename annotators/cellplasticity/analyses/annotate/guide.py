"""The user-facing text of `annotate`: its question and labels."""

from cellplasticity.analyses.annotate.finding import describe_finding
from cellplasticity.analyses.annotate.methods_text import describe_methods
from cellplasticity.contract import shared_text
from cellplasticity.contract.guide import ANY_VALUE, FieldDisplay, Guide, Question

_WITHOUT_PROBABILITIES = {"probabilities": [None]}
_COMPARISON_COLUMNS = {
    f"{name}_{part}": f"{meaning}{rest}"
    for name, meaning in (
        ("ambiguity", "Mean ambiguity, the hybrid flag with soft edges"),
        ("mixed", "The mixed share"),
    )
    for part, rest in {
        "condition": ", in the condition",
        "control": ", in the control",
        "difference": ": the condition's less the control's",
        "ci_low": ": the lower end of the difference's 95% interval",
        "ci_high": ": the upper end of the difference's 95% interval",
        "difference_min": ": the lowest difference under any side's model",
        "difference_max": ": the highest difference under any side's model",
        "p_adjusted": ": the adjusted p-value of its change",
    }.items()
}
GUIDE = Guide(
    "Hybrids and Phc",
    [
        Question(
            "Which cells lie between two types?",
            "Hybrids",
            primary_fields=(
                "label_key",
                "condition_key",
                "control",
                "sample_key",
                "donor_key",
                "covariates",
                "trend_key",
                "hybrid_low",
                "hybrid_high",
            ),
        )
    ],
    describe_finding,
    describe_methods,
    [shared_text.WEN],
    fields={
        "label_key": FieldDisplay("Cell types", ""),
        "broad_keys": FieldDisplay("Coarser types", "Columns that group the types, such as lineages.", "columns"),
        "reference": FieldDisplay("Reference", visible_when=_WITHOUT_PROBABILITIES),
        "adapt": FieldDisplay("Adapt to these cells", visible_when=_WITHOUT_PROBABILITIES),
        "abundances": FieldDisplay(
            "Favour common types",
            choices={"auto": "Where it was trained", "equal": "No", "reference": "Yes"},
            visible_when=_WITHOUT_PROBABILITIES,
        ),
        "spillover": FieldDisplay(
            "RNA from neighbours in tissue", "", choices={"drop": "Leave those cells out of Phc", "keep": "Count them"}
        ),
        "doublets": FieldDisplay(
            "Likely doublets", "", choices={"drop": "Leave them out of Phc", "keep": "Count them"}
        ),
        "probabilities": FieldDisplay(
            "Your own probabilities",
            "A stored matrix to use, with no model.",
            "obsm",
            visible_when={"reference": [None]},
        ),
        "types": FieldDisplay("Their types", visible_when={"probabilities": [ANY_VALUE]}),
        "classifier": FieldDisplay(
            "Classifier",
            choices={"default": "Standard", "tosica": "TOSICA", "capybara": "Capybara"},
            visible_when=_WITHOUT_PROBABILITIES,
        ),
        "gene_sets": FieldDisplay(
            "Gene sets that explain the calls", "By default, modules are learned.", visible_when=_WITHOUT_PROBABILITIES
        ),
        "pairs": FieldDisplay("Pairs of types", "By default, all.", "pairs"),
        "hybrid_low": FieldDisplay("Lowest bias of a hybrid", ""),
        "hybrid_high": FieldDisplay("Highest bias of a hybrid", ""),
        "transition": FieldDisplay(
            "On a transition above", "The least that a cell's two probabilities must add up to."
        ),
        "bias_scaling": FieldDisplay(
            "Scale of the bias", "", choices={"ratio": "A plain ratio", "authors": "As in Wen et al.'s script"}
        ),
        "in_sample": FieldDisplay("Score the training cells themselves", visible_when=_WITHOUT_PROBABILITIES),
        "cross_species": FieldDisplay("Allow another species", visible_when={"reference": [ANY_VALUE]}),
        "n_folds": FieldDisplay("Most models", visible_when=_WITHOUT_PROBABILITIES),
        "seed": FieldDisplay("Random seed", "", visible_when={"classifier": ["tosica", "capybara"]}),
        "device": FieldDisplay(
            "Run on",
            choices={"auto": "A GPU if usable", "cpu": "The CPU", "cuda": "The GPU"},
            visible_when={"classifier": ["tosica"]},
        ),
    },
    tables={
        "phc_ranges": "Phc under other hybrid ranges",
        "phc_samples": "Phc of each sample",
        "samples": "Plasticity index of each sample",
        "overall": "Between conditions, over all pairs",
        "comparison": "Between conditions",
        "absent_types": "Types that a condition lacks",
        "shared_programme": "Genes that change in every type",
        "proportions": "Shares of the types",
        "conditions": "The conditions",
        "confusion": "Labels against predictions",
        "ecdf": "Distributions of the probabilities",
        "attention": "What the model attends to",
        "novel_groups": "Groups that match no known type",
        "doublets": "Are the hybrids doublets?",
        "driver_genes": "Genes that drive the calls",
        "driver_gene_sets": "Gene sets that drive the calls",
    },
    columns=_COMPARISON_COLUMNS
    | {
        "novel_groups.group": "The group, as named in the column novel_group",
        "novel_groups.condition": "The condition that most of its cells are from",
        "nearest_type": "The known type that it resembles most",
        "markers": "Genes that are higher in it than in the dataset's cells of any known type",
        "low": "The lowest bias of a hybrid",
        "high": "The highest bias of a hybrid",
        "phc_condition": "Phc in the condition, as rescored for the test",
        "phc_control": "Phc in the control, as rescored for the test",
        "comparison.difference": "The condition's Phc less the control's",
        "overall.difference": "The condition's share of hybrids less the control's",
        "proportions.difference": "The change in the type's share, adjusted for the design",
        "comparison.measure": "What the verdict rests on: ambiguity or the mixed share",
        "overall.measure": "What the verdict rests on: ambiguity or the mixed share",
        "type_shift": "The share of cells that would have to change type to match the control",
        "type_shift_p_adjusted": "The adjusted p-value that any type's share changed",
        "unlike_p_adjusted": "The adjusted p-value that the sides' models disagree",
        "absent_types.type": "The label",
        "absent_from": "The side that has under two cells of it",
        "donor": "The sample's donor",
        "trend": "The sample's value of the trend's column",
        "hybrid_share": "The share of hybrids among the sample's counted cells",
        "samples.mixed": "The share of the sample's cells that clearly hold RNA of two types",
        "ambiguity": "The mean of the hybrid flag with soft edges",
        "plasticity_index": "That mean at equal depths, adjusted for the sample's mix of types",
        "caution": "What limits the verdict",
        "n_hybrid_condition": "Hybrids of the condition",
        "n_hybrid_control": "Hybrids of the control",
        "proportion": "The type's share of the condition's cells",
        "median_fit": "How well a typical cell fits the known types, from 0 to 1",
        "mean_confidence": "The mean of each cell's highest probability",
        "median_genes": "Genes detected in a typical cell",
        "label": "The cells' own label",
        "predicted": "The type that the model gives them",
        "fraction": "Their share of that label's cells",
        "probability": "A probability of the type",
        "ecdf": "The share of the label's cells at or below that probability",
        "token": "The gene set",
        "attention": "The mean attention to it",
        "attention_a": "The mean attention to it in the first type",
        "attention_b": "The mean attention to it in the second type",
        "n_doublet_like": "Hybrids that look like doublets",
        "size_ratio": "The hybrids' median counts over their parents'",
        "size_ratio_of_doublets": "The ratio that doublets would give",
        "favours": "The type that it speaks for",
        "contribution": "How much it moves the log odds between the two types",
        "mean_a": "Its mean log expression in the first type",
        "mean_b": "Its mean log expression in the second type",
        "transition_score": "Capybara's score, which grows with the hybrids that the type is part of",
    },
)
