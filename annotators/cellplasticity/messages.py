"""Error and note text that refers to parameters by reference, so that each host can spell them its own way.

Write a message as a template string. An interpolated reference stays structured; every other value is literal text,
which no host rewrites:

    InputError(t"There is no {OBS_COLUMN} {key!r}. Set {ParameterRef('label_key')}.")

`str(message)` is the Python spelling. `presentation.rendering` has those of the command line and the panel.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from string.templatelib import Template, convert
from typing import Any, Self


@dataclass(frozen=True)
class ParameterRef:
    """A parameter, with a `value` unless that is None: `sample_key='none'`, `--sample-key none`, or a form's field."""

    name: str
    value: Any = None

    def __str__(self) -> str:
        return self.name if self.value is None else f"{self.name}={self.value!r}"


@dataclass(frozen=True)
class AnalysisRef:
    """An annotator, which the panel shows by its title."""

    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class ColumnRef:
    """A column of a result table, which the panel shows by its heading."""

    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class HostText:
    """Text that differs between hosts. `command_line` defaults to `python`."""

    python: str
    panel: str
    command_line: str | None = None

    def __str__(self) -> str:
        return self.python


type Reference = ParameterRef | AnalysisRef | ColumnRef | HostText
type Text = str | Template

OBS_COLUMN = HostText("obs column", panel="column")
VAR_COLUMN = HostText("var column", panel="column")
OBSM_KEY = HostText("obsm key", panel="stored matrix")

# The keys are part of the stored format of notes.
_REFERENCE_TYPES: dict[str, type[Reference]] = {
    "parameter": ParameterRef,
    "analysis": AnalysisRef,
    "column": ColumnRef,
    "host_text": HostText,
}


class Message(str):
    """A string in Python's spelling, with its `parts`: literal text and references.

    `+`, `str.join` and f-strings return a plain `str` without references. Nest messages in a template, or use
    `join_messages`.
    """

    parts: tuple[str | Reference, ...]

    def __new__(cls, *contents: Text | Reference) -> Self:
        parts = tuple(part for content in contents for part in _iter_parts(content))
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = parts
        return message

    def serialize_parts(self) -> list[str | dict[str, Any]]:
        """Return `parts` as JSON values, which `deserialize_parts` reads."""
        type_names = {reference_type: name for name, reference_type in _REFERENCE_TYPES.items()}
        return [part if isinstance(part, str) else {type_names[type(part)]: asdict(part)} for part in self.parts]


def deserialize_parts(records: Iterable[str | Mapping[str, Any]]) -> Message:
    """Rebuild a message from the output of `Message.serialize_parts`."""
    parts: list[str | Reference] = []
    for record in records:
        if isinstance(record, str):
            parts.append(record)
        else:
            parts += (_REFERENCE_TYPES[type_name](**values) for type_name, values in record.items())
    return Message(*parts)


def join_messages(separator: str, contents: Iterable[Text | Reference]) -> Message:
    """Like `separator.join(contents)`, but preserve references."""
    return Message(*[part for content in contents for part in (separator, content)][1:])


def _iter_parts(content: object) -> Iterator[str | Reference]:
    match content:
        case Template():
            for item in content:
                if isinstance(item, str):
                    yield item
                elif item.conversion or item.format_spec:
                    yield format(convert(item.value, item.conversion), item.format_spec)
                else:
                    yield from _iter_parts(item.value)
        case Message():
            yield from content.parts
        case Exception(args=(Message() as message,)):
            yield from message.parts
        case ParameterRef() | AnalysisRef() | ColumnRef() | HostText():
            yield content
        case _:
            yield format(content)
