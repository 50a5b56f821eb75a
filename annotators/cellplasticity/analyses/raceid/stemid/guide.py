"""User-facing text of `stemid`: its question, form labels, finding and methods."""

from typing import Any

from cellplasticity.analyses.raceid.stemid import StemidInfo
from cellplasticity.contract.guide import FieldDisplay, Finding, Guide, Question, format_cell_count, format_count
from cellplasticity.contract.layer import Layer


def describe_finding(layer: Layer[StemidInfo]) -> Finding:
    top_cluster = layer.table("scores").iloc[0]
    subject = f"StemID scored {_describe_scored_clusters(layer)}, from {format_cell_count(layer.info)}."
    if not top_cluster["score"] > 0:
        return Finding(f"{subject} None has both links and a raised entropy.", {"column": "cluster"})
    sentence = (
        f"{subject} The one called {top_cluster['cluster']} looks most like a stem cell, with "
        f"{format_count(top_cluster['links'], 'link')} and "
        f"{format_count(top_cluster['n_cells'], 'cell')}. Some cluster always scores highest."
    )
    return Finding(sentence, {"column": "score"})


def _describe_scored_clusters(layer: Layer[StemidInfo]) -> str:
    n_scored = len(layer.table("scores"))
    n_found = layer.info.get("n_clusters_found", n_scored)
    noun = "clusters" if layer.info["n_initial_clusters"] else "cell types"
    return f"{n_scored} of " * (n_scored < n_found) + f"{n_found} {noun}"


def describe_methods(layer: Layer[StemidInfo]) -> str:
    info, parameters = layer.info, layer.parameters
    text = (
        f"{'StemID2' if parameters['method'] == 'stemid2' else 'StemID'} was run on {format_cell_count(info)}, those "
        f"with at least {info['min_counts']:,.0f} counts, and {format_count(info['n_genes'], 'gene')}."
    )
    if info["depth"]:
        text += f" Cells were downsampled to {info['depth']:,} counts"
        n_runs = info["n_downsamplings"]
        text += f", and the most typical of {n_runs} downsamplings is reported." if n_runs > 1 else "."
    threshold = parameters["link_threshold"]
    threshold_text = f"{threshold:g}" if threshold else "0.01 and a false discovery rate of 5%"
    return (
        f"{text} {_describe_scored_clusters(layer)} were large enough for a score: the number of links at p < "
        f"{threshold_text}, times the median entropy above the lowest."
    )


_WHEN_CLUSTERING: dict[str, list[Any]] = {"label_key": [None], "with_phc": [False]}
_WHEN_DOWNSAMPLING = {"method": ["stemid"]}
GUIDE = Guide(
    "Stem cells (StemID)",
    [
        Question(
            "Which cells look most like stem cells?",
            "Development",
            primary_fields=("label_key", "with_phc"),
            requirements=("counts",),
        )
    ],
    describe_finding,
    describe_methods,
    ["Grün et al., Cell Stem Cell 19:266, 2016 (StemID)"],
    fields={
        "label_key": FieldDisplay("Cell types", "To use in place of new clusters."),
        "method": FieldDisplay("Version", choices={"stemid": "StemID", "stemid2": "StemID2"}),
        "max_depth": FieldDisplay("Most counts in a cell", visible_when=_WHEN_DOWNSAMPLING),
        "n_clusters": FieldDisplay("Clusters", visible_when=_WHEN_CLUSTERING),
        "outlier_threshold": FieldDisplay("Threshold for outliers", visible_when=_WHEN_CLUSTERING),
        "min_cluster_size": FieldDisplay("Smallest cluster", "Smaller clusters get no score."),
        "link_test": FieldDisplay(
            "Test of links",
            "By default it depends on the number of cells.",
            choices={
                "shuffle": "Shuffled cells",
                "neighbours": "Nearest neighbours",
                "original_shuffle": "The original's shuffle",
            },
        ),
        "min_link_cells": "Fewest cells of a link",
        "min_link_score": "Lowest score of a link",
        "n_downsamplings": FieldDisplay("Downsamplings", visible_when=_WHEN_DOWNSAMPLING),
        "branch": "Branch for gene modules",
    },
    tables={"scores": "Scores of the clusters", "links": "Links", "saturation": "Choice of the number of clusters"},
    columns={
        "links": "Clusters that it is linked to",
        "median_entropy": "Its cells' median transcriptome entropy",
        "delta_entropy": "That, less the lowest of any cluster",
        "score": "Its links times that excess",
        "top_share": "Its share of the top-scoring cells, over all downsamplings",
        "medoid": "Its most central cell",
        "from": "The cluster whose cells are counted",
        "to": "The cluster that they point at",
        "count": "How many do",
        "expected": "How many would by chance",
        "p_enriched": "The p-value of so many",
        "p_depleted": "The p-value of so few",
        "significant": "Whether the link passes in this direction",
        "link_score": "How evenly cells cover the link, from 0 to 1",
        "linked": "Whether it passes in either direction",
        "k": "The number of clusters",
        "log_dispersion": "The log dispersion within them",
    },
)
