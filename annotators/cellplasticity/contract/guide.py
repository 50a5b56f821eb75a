"""The user-facing text of an annotator: its questions, form fields, finding and methods paragraph."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from cellplasticity.contract.layer import Layer
    from cellplasticity.dataset.dataset import Dataset

# In the order in which the panel lists them.
Topic = Literal["Cell types", "Conditions", "Hybrids", "Development", "Regulators and knockouts", "Other"]
# What a question requires: raw counts, unscaled values, cell types, conditions, replicates or a cell type model.
DataRequirement = Literal["counts", "unscaled", "types", "conditions", "replicates", "model"]
# In `FieldDisplay.visible_when`, matches any value except None.
ANY_VALUE = "*"


@dataclass(frozen=True)
class FieldDisplay:
    """How a form shows one parameter."""

    title: str
    # By default, the parameter's description.
    hint: str | None = None
    # The source of the options: a key of `presentation.questions.list_form_options`, "layers:<annotator>",
    # "levels:<parameter>", "sets", "genes", or "uploads" for a file that has no built-in library.
    options_source: str | None = None
    # Labels for the values of a Literal.
    choices: Mapping[str, str] = field(default_factory=dict)
    # The field is visible only while each of these parameters has one of the listed values.
    visible_when: Mapping[str, Sequence[Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class Question:
    """A biological question that an annotator answers, with the layout of its form."""

    text: str
    topic: Topic = "Other"
    # The parameters that the form always shows. The others are in a collapsed section.
    primary_fields: Sequence[str] = ()
    # "a|b" requires either parameter, and the form fills in the first.
    required_fields: Sequence[str] = ()
    # The values that define this question, and the parameters that are irrelevant to it. The form shows neither.
    fixed_values: Mapping[str, Any] = field(default_factory=dict)
    hidden_fields: Sequence[str] = ()
    requirements: Sequence[DataRequirement] = ()
    # Returns initial values from the dataset and its label column, or raises InputError if the question is unavailable.
    suggest_values: Callable[[Dataset, str | None], Mapping[str, Any]] = lambda data, label_key: {}


class Finding(NamedTuple):
    """A layer's main result. `colour` selects a `column`, a `gene`, or a `kind` with its `key` or `pair`."""

    sentence: str
    colour: Mapping[str, Any] | None = None
    figure: str | None = None


@dataclass(frozen=True)
class Guide:
    """The text that the panel, the report and the reference pages show for an annotator."""

    title: str
    questions: Sequence[Question]
    # Both may use only a layer's tables, `info` and parameters, which remain available after the dataset changes.
    # `methods` must hold for all parameter values. It need not list them: a list of the settings is appended to it.
    finding: Callable[[Layer], Finding]
    methods: Callable[[Layer], str]
    references: Sequence[str] | Callable[[Layer], Sequence[str]] = ()
    # Form fields, table titles and column descriptions. They extend and override `contract.shared_text`.
    fields: Mapping[str, FieldDisplay | str] = field(default_factory=dict)
    tables: Mapping[str, str] = field(default_factory=dict)
    columns: Mapping[str, str] = field(default_factory=dict)


def format_count(count: float, noun: str) -> str:
    """Return `count` with `noun` in the matching number, as in "1,200 cells"."""
    return f"{int(count):,} {noun}{'' if count == 1 else 's'}"


def join_names(names: Sequence[object], max_names: int = 4) -> str:
    """Return "a, b and c", or "a, b and 3 more" for more than `max_names` names."""
    parts = [str(name) for name in list(names)[:max_names]]
    if len(names) > max_names:
        parts.append(f"{len(names) - max_names:,} more")
    return f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else "".join(parts)


def format_cell_count(info: Mapping[str, Any]) -> str:
    """Return a layer's `n_cells` as "287 cells" or, if its `n_total_cells` is larger, as "287 of 431 cells"."""
    n_cells, n_total_cells = info["n_cells"], info.get("n_total_cells", info["n_cells"])
    return f"{n_cells:,} of " * (n_cells < n_total_cells) + format_count(n_total_cells, "cell")


def format_cell_selection(selection: Mapping[str, list[str]] | list[Any] | str, n_cells: int | None = None) -> str:
    """Return a recorded `CellSelection` as a noun phrase, with `n_cells` if that is known.

    A long list is recorded as a string, which does not give its number of cells.
    """
    if n_cells is None and isinstance(selection, list):
        n_cells = sum(selection) if all(isinstance(entry, bool) for entry in selection) else len(set(selection))
    noun = "cell" if isinstance(selection, Mapping) else "chosen cell"
    text = f"the {noun}s" if n_cells is None else f"the {format_count(n_cells, noun)}"
    if isinstance(selection, Mapping):
        text += " and".join(f" whose {column} is {' or '.join(levels)}" for column, levels in selection.items())
    return text
