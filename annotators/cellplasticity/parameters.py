"""The base classes of annotators' parameters, and the field types that hosts treat specially."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    ValidationError,
)
from pydantic.fields import FieldInfo

from cellplasticity.errors import InputError, find_close_matches, format_names
from cellplasticity.messages import HostText, Message, ParameterRef, join_messages

ResourceKind = Literal[
    "gene_sets", "gene_list", "prior", "table", "reference", "regulons", "signature", "celltypist", "ontology"
]
_SCANPY_EQUIVALENTS = {"key_added": ["name"], "layer": ["matrix"], "use_raw": ["matrix"], "random_state": ["seed"]}
_SCANPY_EQUIVALENTS |= {"n_neighbors": ["k", "n_neighbours"], "groupby": ["label_key"], "gene_symbols": ["gene_key"]}


@dataclass(frozen=True)
class Kind:
    """Marks what a field's value denotes, for forms and the command line. It is `x-kind` in the JSON Schema."""

    name: str

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {**handler(schema), "x-kind": self.name}


@dataclass(frozen=True)
class Resource:
    """Marks a file field: a path, a library name or an in-memory object. Over HTTP, only a resource name."""

    kind: ResourceKind

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {"type": "string", "x-kind": "resource", "x-resource": self.kind}


@dataclass(frozen=True)
class Inherited:
    """Marks a field that takes the annotate layer's value unless it is given."""


def _to_builtin(value: Any) -> Any:
    """Convert arrays, indexes and sets to lists, and numpy scalars to Python scalars."""
    if isinstance(value, set | frozenset):
        return sorted(value)
    dtype_name = str(getattr(value, "dtype", ""))
    if dtype_name == "float32":  # via str, so that 0.1 does not become 0.10000000149
        value = value.astype(str).astype(float)
    elif dtype_name == "boolean":  # a comparison with a missing value selects nothing, as in pandas
        value = value.fillna(False)
    return value.tolist() if hasattr(value, "tolist") else value


def _to_text(value: Any) -> Any:
    value = _to_builtin(value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value) if isinstance(value, int | float) else value


def _parse_genes(value: Any) -> Any:
    value = _to_builtin(value)
    entries = [value] if isinstance(value, str) else value
    if not isinstance(entries, list | tuple) or not all(isinstance(entry, str) for entry in entries):
        return value
    return split_genes(entries)


def _parse_names(value: Any) -> Any:
    value = _to_text(value)
    return [name.strip() for name in value.split(",") if name.strip()] if isinstance(value, str) else value


def _parse_per_factor(value: Any) -> Any:
    """Convert a list with one entry to that entry, so that one factor has a single spelling."""
    value = _to_text(value)
    if not isinstance(value, list | tuple):
        return value
    if not 1 <= len(value) <= 2:
        raise ValueError("give one name, or two for a design with two factors; further columns can be covariates")
    return _to_text(value[0]) if len(value) == 1 else list(map(_to_text, value))


def _parse_column_roles(value: Any) -> Any:
    entries = [f"{role}={heading}" for role, heading in value.items()] if isinstance(value, Mapping) else value
    if isinstance(entries := _parse_names(entries), list | tuple) and not all("=" in str(entry) for entry in entries):
        raise ValueError("write each column as ROLE=HEADING")
    return entries


def to_column_roles(entries: Iterable[str] | None) -> dict[str, str]:
    """Return the headings in a `ColumnRoles` value, by role. The role "Cell type" is read as "cell_type"."""
    parts = (entry.partition("=") for entry in entries or ())
    return {"_".join(role.lower().split()): heading.strip() for role, _, heading in parts}


def _parse_pairs(value: Any) -> Any:
    def split_pair(entry: str) -> list[str]:
        vs_parts = re.split(r"\s+vs\.?\s+|_vs_", entry)
        return [side.strip() for side in (vs_parts if len(vs_parts) > 1 else entry.split(":"))]

    # A string that is a single pair is not split at commas, which a cell type's name may contain.
    entries = [value] if isinstance(value, str) and len(split_pair(value)) == 2 else _parse_names(value)
    if not isinstance(entries, list | tuple):
        return entries
    entries = [_to_text(entry) for entry in entries]
    pairs = [split_pair(entry) if isinstance(entry, str) else entry for entry in entries]
    # Two names without a separator are one pair.
    if len(pairs) == 2 and all(isinstance(entry, str) and len(split_pair(entry)) == 1 for entry in entries):
        return [entries]
    pairs = [_parse_names(pair[0]) if isinstance(pair, list) and len(pair) == 1 else pair for pair in pairs]
    if any(isinstance(pair, list | tuple) and len(pair) != 2 for pair in pairs):
        raise ValueError("write each pair as A:B, or as a list of two names")
    return pairs


def _parse_cell_selection(value: Any) -> Any:
    value = _to_builtin(value)
    if isinstance(value, str):
        column, equals, levels = value.partition("=")
        value = {column.strip(): _parse_names(levels)} if equals else _parse_names(value)
    if isinstance(value, Mapping):
        levels_by_column = {column: _to_builtin(levels) for column, levels in value.items()}
        return {
            str(column): [str(_to_text(level)) for level in (levels if isinstance(levels, list | tuple) else [levels])]
            for column, levels in levels_by_column.items()
        }
    if isinstance(value, list | tuple | range):
        if len(types := set(map(type, value))) > 1 or not types <= {bool, int, str}:
            value = [_to_builtin(entry) for entry in value]
        if len(types := set(map(type, value))) <= 1 and types <= {bool, int, str}:
            return list(value)
    example = HostText(" as in condition=stim", panel="")
    raise InputError(t"give row numbers, cell names, a mask, or a column and its values{example}")


def _parse_text_mapping(mapping: Any) -> Any:
    """Parse a mapping from JSON, from "1=T cell; 2=B cell", or from a Series."""
    if not isinstance(mapping, str):
        return mapping.to_dict() if hasattr(mapping, "to_dict") else mapping
    if mapping.lstrip().startswith("{"):
        return json.loads(mapping)
    pairs = (entry.partition("=") for entry in mapping.split(";") if entry.strip())
    return {key.strip(): value.strip() for key, _, value in pairs}


# A value of a categorical column. A number is converted to its text.
Level = Annotated[str, BeforeValidator(_to_text)]
Column = Annotated[str, Kind("column")]
# A `label_key` that is annotate's by default. Its annotator then also reads annotate's `matrix` and `gene_key`.
TypeColumn = Annotated[str, Kind("column"), Inherited()]
Columns = Annotated[list[str], BeforeValidator(_parse_names), Kind("columns")]
# The column of one factor or the columns of two, and one level of each.
FactorColumns = Annotated[str | list[str], BeforeValidator(_parse_per_factor), Kind("factors")]
FactorLevels = Annotated[str | list[str], BeforeValidator(_parse_per_factor), Kind("levels")]
Genes = Annotated[list[str], BeforeValidator(_parse_genes), Kind("genes")]
Names = Annotated[list[Level], BeforeValidator(_parse_names), Kind("names")]
# The columns of a user's table, each as "role=heading".
ColumnRoles = Annotated[list[str], BeforeValidator(_parse_column_roles), Kind("names")]
TextMapping = Annotated[dict[Level, Level], BeforeValidator(_parse_text_mapping)]
Pairs = Annotated[list[tuple[Level, Level]], BeforeValidator(_parse_pairs), Kind("pairs")]
CellSelection = Annotated[list[Any] | dict[str, list[str]], BeforeValidator(_parse_cell_selection), Kind("cells")]


class Parameters(BaseModel):
    """The parameters of every annotator."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, arbitrary_types_allowed=True, defer_build=True
    )

    name: Level | None = Field(None, description="The layer's name, which its columns carry as cp_<name>_.")
    overwrite: bool = Field(False, description="Replace a layer of that name.")
    matrix: str | None = Field(None, description="X, raw.X or a layer's name. By default, the best counts are found.")
    gene_key: str | None = Field(None, description="The var column that holds gene names. Found by default.")


class DesignParameters(Parameters):
    """The parameters of annotators that compare conditions."""

    condition_key: FactorColumns | None = Field(
        None,
        description="The obs column of conditions, or two to test their interaction. Later analyses take annotate's.",
    )
    control: FactorLevels | None = Field(
        None, description="The condition that the others are compared with. With two columns, one level of each."
    )
    contrasts: Pairs | None = Field(
        None, description="Comparisons as condition:control. By default, each condition against the control."
    )
    sample_key: Column | None = Field(
        None, description="The obs column of biological replicates, or none. By default annotate's, or an evident one."
    )
    donor_key: Column | None = Field(None, description="The obs column that pairs samples across conditions.")
    covariates: Columns | None = Field(
        None, description="obs columns to adjust for, or none. Numbers are slopes, and text is a factor."
    )
    trend_key: Column | None = Field(
        None, description="A numeric obs column, such as age or dose, whose slope is tested."
    )


def to_list(names: str | Iterable[str] | None) -> list[str]:
    """Return the value of a parameter that takes no name, one name or several as a list."""
    return [names] if isinstance(names, str) else list(names or ())


def list_named_columns(parameters: BaseModel) -> list[str]:
    """Return the obs columns that `parameters` name."""
    fields = (name for kind in ("column", "columns", "factors") for name in find_fields_of_kind(type(parameters), kind))
    return [column for name in fields for column in to_list(getattr(parameters, name))]


def find_field_marker[Marker](field: FieldInfo, marker_type: type[Marker]) -> Marker | None:
    """Return the field's annotation of `marker_type`, also from inside an optional type, or None."""

    def iter_type_arguments(annotation: Any) -> Iterator[Any]:
        for argument in get_args(annotation):
            yield argument
            yield from iter_type_arguments(argument)

    annotations = (*field.metadata, *iter_type_arguments(field.annotation))
    return next((annotation for annotation in annotations if isinstance(annotation, marker_type)), None)


def find_fields_of_kind(model: type[BaseModel], kind: str) -> list[str]:
    """Return the names of the fields that are annotated with `Kind(kind)`."""
    return [name for name, field in model.model_fields.items() if find_field_marker(field, Kind) == Kind(kind)]


def find_resource_fields(model: type[BaseModel]) -> dict[str, ResourceKind]:
    """Return the resource kind of each field that is annotated with `Resource`."""
    markers = {name: find_field_marker(field, Resource) for name, field in model.model_fields.items()}
    return {name: marker.kind for name, marker in markers.items() if marker}


def validate_parameters[Model: BaseModel](model: type[Model], values: Mapping[str, Any], function_name: str) -> Model:
    """Return `values` as a `model`, or raise a one-line InputError that starts with `function_name`."""
    for name in values:
        if name not in model.model_fields:
            raise InputError(f"{function_name} has no parameter {name!r}. {_suggest_parameter(str(name), model)}")
    try:
        return model.model_validate(dict(values))
    except ValidationError as error:
        prefix = HostText(f"{function_name}: ", panel="")
        descriptions = join_messages(" ", map(_describe_validation_error, error.errors()[:3]))
        raise InputError(t"{prefix}{descriptions}") from None


def _suggest_parameter(name: str, model: type[BaseModel]) -> str:
    """Return advice for the unknown parameter `name`, which may be scanpy's or a misspelling."""
    if name in ("copy", "inplace"):
        return "It modifies the AnnData in place. Pass adata.copy() to leave yours unchanged."
    if equivalents := [candidate for candidate in _SCANPY_EQUIVALENTS.get(name, ()) if candidate in model.model_fields]:
        return f"Here that is called {equivalents[0]!r}."
    if close_matches := find_close_matches(name, model.model_fields, max_matches=1):
        return f"Did you mean {close_matches[0]!r}?"
    return f"It takes {format_names(model.model_fields, 40)}."


def _describe_validation_error(error: Mapping[str, Any]) -> Message:
    """Convert one of pydantic's error records to a sentence. A validator's InputError keeps its references."""
    cause = error.get("ctx", {}).get("error")
    message = cause.message if isinstance(cause, InputError) else Message(error["msg"].removeprefix("Value error, "))
    reason = list(message.parts)
    if isinstance(reason[-1], str):
        reason[-1] = reason[-1].rstrip(".")
    if not error["loc"]:
        return Message(*reason, ".")
    parameter = ParameterRef(str(error["loc"][0]))
    if error["type"] == "missing":
        return Message(t"{parameter} is required.")
    if isinstance(reason[0], str):
        reason[0] = reason[0][:1].lower() + reason[0][1:]
    input_text = " ".join(repr(error["input"])[:80].split())
    return Message(t"{parameter} cannot be {input_text}: ", *reason, ".")


def split_genes(entries: str | Iterable[str]) -> list[str]:
    """Return the unique gene names, in order, in a string such as "Gata1, Klf1" or in several such strings."""
    text = entries if isinstance(entries, str) else "\n".join(map(str, entries))
    names = (name.strip("\"'`“”‘’[]") for name in re.split(r"[\s,;|]+", text))
    return list(dict.fromkeys(name for name in names if name))
