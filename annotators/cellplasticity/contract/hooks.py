"""The optional parts of an annotator. List any of them in `Annotator.hooks`.

In the signatures, `Any` stands for an instance of the annotator's own `parameters` class.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import BaseModel

    from cellplasticity.contract.layer import Layer
    from cellplasticity.contract.result import Result
    from cellplasticity.dataset.dataset import Dataset


class Hook:
    """The base class of all hooks."""


@dataclass(frozen=True)
class RequestValidator(Hook):
    """`validate(data, parameters)` raises InputError for what it can check quickly, before a job is queued."""

    validate: Callable[[Dataset, Any], object]


@dataclass(frozen=True)
class LayerDependency:
    """An input layer: the one named `layer`, or else any current layer of `annotator` that matches `parameters`.

    A parameter that is None matches any value. If no layer matches, one is computed first, unless `optional`.
    """

    annotator: str
    parameters: Mapping[str, Any] = field(default_factory=dict)
    layer: str | None = None
    # An optional layer is in `Context.layers` only if it exists.
    optional: bool = False


@dataclass(frozen=True)
class Dependencies(Hook):
    """`declare(parameters)` returns the input layers by role, which `run` receives as `Context.layers`.

    `validate(data, parameters, layers)` may raise InputError. It is called as soon as all those layers exist.
    """

    declare: Callable[[Any], Mapping[str, LayerDependency]]
    validate: Callable[[Dataset, Any, Mapping[str, Layer]], None] | None = None


@dataclass(frozen=True)
class DerivedColumns(Hook):
    """`derive(layer, data, kind, key)` computes a column that `Result.on_request` lists.

    For the kinds in `open_kinds` the listed keys are only suggestions, and `derive` validates the key.
    """

    derive: Callable[[Layer, Dataset, str, str], Any]
    open_kinds: tuple[str, ...] = ()


@dataclass(frozen=True)
class DefaultName(Hook):
    """`build(parameters)` names a layer that the user did not name. For "", the annotator's name is used."""

    build: Callable[[Any], str]


@dataclass(frozen=True)
class DesignInheritance(Hook):
    """`should_inherit(explicit_values, key)` decides whether a design parameter is taken from the annotate layer.

    Without this hook, all of them are.
    """

    should_inherit: Callable[[Mapping[str, Any], str], bool]


@dataclass(frozen=True)
class FallbackInputs(Hook):
    """`get_inputs(layer)` returns parameter values that replace the layer's input files when a rerun finds none."""

    get_inputs: Callable[[Layer], Mapping[str, Any]]


@dataclass(frozen=True)
class CellLabels(Hook):
    """Declares that `parameter` is a table indexed by cell name. The engine updates its names if cells are renumbered.

    If `is_manual(recorded_parameters)`, the layer's column "" is a person's choice, which is saved by cell even if it
    was given by cluster. `restore(values, labels, data)` then returns the values of a rerun, given those `labels`.
    """

    parameter: str
    is_manual: Callable[[Mapping[str, Any]], bool] = lambda parameters: False
    restore: Callable[[dict[str, Any], Any, Dataset], dict[str, Any]] = lambda values, labels, data: values


@dataclass(frozen=True)
class AnnotationTrigger(Hook):
    """If `is_triggered(parameters)`, annotate runs next, with the layer's column "" as its labels."""

    is_triggered: Callable[[Any], bool]


@dataclass(frozen=True)
class ColumnRecogniser(Hook):
    """`find_columns(names)` maps the annotator's obs and obsm names to layer names, for a file that has lost `uns`."""

    find_columns: Callable[[set[str]], Mapping[str, str]]


@dataclass(frozen=True)
class WarmUp(Hook):
    """`preload(layer, data)` fills the job worker's caches for later runs that depend on a layer of `annotator`.

    A viewer keeps a separate worker for the annotators that have this hook, so their runs should be short.
    """

    annotator: str
    preload: Callable[[Layer, Dataset], None]


@dataclass(frozen=True)
class Route(Hook):
    """A read-only endpoint for the annotator's layers, at `GET layers/<layer>/<name>`.

    `answer(layer, data, query)` returns JSON values or tables by name. It receives a validated instance of `query`.
    """

    name: str
    summary: str
    answer: Callable[[Layer, Dataset, Any], Mapping[str, Any]]
    query: type[BaseModel] | None = None


@dataclass(frozen=True)
class SurvivesSubset(Hook):
    """Declares that a layer in an AnnData stays valid when cells are removed.

    `recount(layer, data)` returns the tables, info, notes and figures of the present cells, from the layer's columns.
    Without it, the tables still count the earlier cells, and carry a warning.
    """

    recount: Callable[[Layer, Dataset], Result] | None = None


@dataclass(frozen=True)
class ProvidesEmbedding(Hook):
    """Declares that other layers may use this layer's obsm arrays as the dataset's embedding."""
