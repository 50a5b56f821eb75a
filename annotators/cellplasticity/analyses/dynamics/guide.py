"""The panel and report text of `dynamics`."""

from typing import Any

from cellplasticity.analyses.dynamics import DynamicsInfo
from cellplasticity.analyses.dynamics.flow_support import select_supported_flows
from cellplasticity.analyses.dynamics.time_course import find_time_key
from cellplasticity.contract.guide import FieldDisplay, Finding, Guide, Question
from cellplasticity.contract.layer import Layer
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.errors import InputError
from cellplasticity.numerics.torch_runtime import require_torch

_FIELD_MODELS = {
    "constant": "constants",
    "state": "neural networks of the cell's state",
    "state_time": "neural networks of the cell's state and the time",
}


def suggest_parameters(data: Dataset, label_key: str | None) -> dict[str, Any]:
    """Return default form values. Raises InputError if the analysis cannot run on `data` or in this installation."""
    require_torch("It")
    if key := find_time_key(data):
        return {"time_key": key}
    # Any column whose values all contain a digit might hold times.
    if not any(
        1 < values.nunique() <= 200 and values.astype(str).iloc[:1000].str.contains(r"\d").all()
        for _, values in data.obs.items()
    ):
        raise InputError("It needs cells from several time points, and no column holds any.")
    return {}


def describe_finding(layer: Layer[DynamicsInfo]) -> Finding:
    times, unit = layer.info["times"], layer.info["unit"]
    sentence = (
        f"A model was fitted to {_describe_fitted_times(layer)}, from {times[0]:g} to "
        f"{times[-1]:g}{f' {unit}' if unit else ''}."
    )
    if "flux" in layer.table_names and len(flux := select_supported_flows(layer.table("flux"))):
        row = flux.loc[flux["flux"].abs().idxmax()]
        source, target = (row["type_a"], row["type_b"])[:: 1 if row["flux"] > 0 else -1]
        sentence += f" Its largest net flow is from {source} to {target}."
    return Finding(sentence, {"column": "speed"}, "drift")


def describe_methods(layer: Layer[DynamicsInfo]) -> str:
    parameters, population = layer.parameters, layer.table("population")
    size_source = "captured cells" if "captured" in set(population["source"]) else "measured population sizes"
    return (
        f"Growth, drift and diffusion were fitted to {_describe_fitted_times(layer)} and the {size_source}, as "
        f"{_FIELD_MODELS[parameters['fields']]}, after pseudodynamics+. Training took {parameters['n_steps']:,} steps, "
        f"with {100 * parameters['held_out']:g}% of the cells held out for validation and as many for testing."
    )


def _describe_fitted_times(layer: Layer[DynamicsInfo]) -> str:
    is_left_out = layer.table("population")["left_out"]
    return f"{(~is_left_out).sum()} of " * bool(is_left_out.any()) + f"{len(is_left_out)} time points"


_WITHOUT_USE_REP = {"use_rep": [None]}
GUIDE = Guide(
    "Population dynamics",
    [
        Question(
            "How do cells grow and move over a time course?",
            "Development",
            primary_fields=("time_key", "population"),
            required_fields=("time_key",),
            suggest_values=suggest_parameters,
        )
    ],
    describe_finding,
    describe_methods,
    ["Fischer et al., Nature Biotechnology 37:461, 2019 (pseudodynamics)"],
    fields={
        "time_key": FieldDisplay("Time of collection", "A column of numbers, or of text such as day 3."),
        "population": FieldDisplay(
            "Sizes of the population", "A table of sizes by time. By default the dataset's own, or the captured cells."
        ),
        "outliers": FieldDisplay("Times with a doubtful size", options_source="levels:time_key"),
        "leave_out": FieldDisplay("Times to leave out", options_source="levels:time_key"),
        "use_rep": FieldDisplay(
            "The cells' state", "By default, a scaled diffusion map.", "obsm", visible_when={"pca_key": [None]}
        ),
        "pca_key": FieldDisplay(
            "Space under the diffusion map",
            "Best a batch-corrected one. By default one is made.",
            "obsm",
            visible_when=_WITHOUT_USE_REP,
        ),
        "n_dimensions": FieldDisplay("Dimensions", "By default 10, or those of your own state up to 50."),
        "fields": FieldDisplay(
            "Growth and drift depend on",
            "",
            choices={"constant": "Nothing", "state": "The state", "state_time": "The state and the time"},
        ),
        "root": FieldDisplay("Where development starts", "A type or a cell, as a hint at the direction."),
        "transitions_key": FieldDisplay(
            "Transition matrix",
            "A stored one, as a hint at the direction.",
            "obsp",
            visible_when={"root": [None], "pseudotime_key": [None]},
        ),
        "held_out": "Share of cells held out",
        "lineage": "Cells for drift genes",
        "n_steps": "Steps of training",
        "device": FieldDisplay("Run on", choices={"auto": "A GPU if usable", "cpu": "The CPU", "cuda": "The GPU"}),
        "times": "Times",
    },
    tables={
        "population": "Size of the population",
        "fit": "How well it fits",
        "fields": "What the data fix",
        "transport": "Where each type's descendants go",
        "flux": "Flow between types",
        "drift_genes": "Genes that change with speed",
        "phc": "Phc over time",
    },
    columns={
        "observed": "What was observed",
        "predicted": "What transport predicts",
        "fitted": "The model's size",
        "std": "The standard deviation of the replicates",
        "n_replicates": "How many there are",
        "population.source": "Where the size comes from",
        "left_out": "Whether the time was kept out of the fit",
        "growth": "Mean birth less death, per unit of time",
        "n_test_cells": "Cells that the model never saw",
        "model": "Their energy distance to the model's forecast",
        "previous_time": "Their distance to the cells of the time before",
        "next_time": "Their distance to the cells of the time after",
        "same_time": "Their distance to the other cells of that time: the noise floor",
        "density_overlap": "How far the model's density overlaps the cells', from 0 to 1",
        "residual": "The median error in the equation, as a rate",
        "field": "The quantity",
        "fixed_by_data": "Whether snapshots can determine it",
        "reported": "Whether it is shown",
        "time_from": "The start of the interval",
        "time_to": "Its end",
        "source": "The type at the start",
        "target": "The type at the end",
        "fraction": "The share of the descendants",
        "cells": "Their number",
        "n_source_cells": "Sampled cells of the starting type",
        "flux": "Net cells per unit of time from the first type to the second",
        "rate": "That flow per cell of the first type",
        "a_to_b": "The gross flow from the first type to the second",
        "b_to_a": "The gross flow back",
        "n_between": "Sampled cells that lie between the two types. With none, the flow is the model's invention",
        "source_doubtful": "Whether no sampled cells lead to the type at the end",
        "agreement": "How closely the gene's slope follows the speed's, from −1 to 1",
        "hybrid_population": "The number of hybrids that this implies in the population",
    },
)
