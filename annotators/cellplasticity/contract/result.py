"""The return type of an annotator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from cellplasticity.contract.patch import Patch


@dataclass
class Result[Info: Mapping[str, object] = Any]:
    """An annotator's output. `obs` and `obsm` use short names, to which the engine adds the layer's prefix."""

    # One value per cell of the dataset, missing for excluded cells.
    obs: dict[str, Any] = field(default_factory=dict)
    obsm: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    # The annotator's own state, such as a model. Per-cell state belongs in `obs` or `obsm`.
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    # JSON values. An analysis declares their keys in a TypedDict, and returns `Result[ThatDict]`.
    info: Info = field(default_factory=lambda: cast(Info, {}))
    # What a reader needs to interpret the result. A plain string becomes a `Note` of level "detail".
    notes: Sequence[str] = ()
    # Figure titles, by the name of the drawing function in `Annotator.figures`.
    figures: dict[str, str] = field(default_factory=dict)
    # The short names of the columns that a viewer lists initially; None for all.
    listed: list[str] | None = None
    # The keys of the columns that the `DerivedColumns` hook computes on request, by kind.
    on_request: dict[str, list[str]] = field(default_factory=dict)
    # Additional columns and arrays, stored only for the cells in which they differ from a dependency's.
    patch: Patch | None = None
    # For an `obsm` array whose columns are also in `obs`, their short names. A layer file then stores them once.
    array_columns: dict[str, list[str]] = field(default_factory=dict)
