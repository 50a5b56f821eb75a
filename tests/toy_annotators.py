"""Trivial annotators for testing the engine and the stores."""

import numpy as np
import pandas as pd

from cellplasticity.contract import Annotator, LayerDependency, Result
from cellplasticity.contract.hooks import Dependencies
from cellplasticity.engine.registry import load_annotators
from cellplasticity.parameters import CellSelection, Column, Parameters

RUN_LOG = []


class LevelParameters(Parameters):
    level: float = 1.0


class TwiceParameters(Parameters):
    cells: CellSelection | None = None
    level: float | None = None
    column: Column | None = None


def run_level(data, parameters, context):
    RUN_LOG.append("level")
    assert data.cell_totals.any()
    return Result(
        obs={"value": np.full(data.n_cells, parameters.level), "group": np.arange(data.n_cells) % 2 == 0},
        tables={"levels": pd.DataFrame({"level": [parameters.level]})},
        arrays={"ballast": np.full(200_000, parameters.level)},
    )


def run_twice(data, parameters, context):
    RUN_LOG.append("twice")
    values = data.get_column(parameters.column) if parameters.column else context.get_layer("base").column("value")
    return Result(obs={"": 2 * values.to_numpy() * data.select_cells(parameters.cells)})


TOY_ANNOTATORS = {
    "level": Annotator("level", "A constant.", LevelParameters, run_level),
    "twice": Annotator(
        "twice",
        "Twice the constant.",
        TwiceParameters,
        run_twice,
        hooks=(
            Dependencies(
                lambda parameters: (
                    {} if parameters.column else {"base": LayerDependency("level", {"level": parameters.level})}
                )
            ),
        ),
    ),
}


def install_toy_annotators(patch):
    RUN_LOG.clear()
    for name, annotator in TOY_ANNOTATORS.items():
        patch.setitem(load_annotators(), name, annotator)
