"""Messages and parameter descriptions in the spelling of the panel and of the command line."""

import re
import shlex

from cellplasticity.engine.registry import load_annotators
from cellplasticity.io.filesystem.redaction import redact_paths
from cellplasticity.messages import AnalysisRef, ColumnRef, HostText, Message, ParameterRef, Reference
from cellplasticity.presentation.descriptions import format_heading, get_field_display, get_guide


def render_for_panel(message: str, annotator: str | None = None) -> str:
    """Return `message` with form titles for its references, and without directory names.

    Where several annotators take a parameter, its title is that of `annotator`'s form.
    """
    parts = Message(message).parts
    return redact_paths(
        "".join(part if isinstance(part, str) else _format_for_panel(part, annotator) for part in parts)
    )


def render_for_command_line(message: str) -> str:
    """Return `message` with options such as `--label-key` for its parameter references."""
    return "".join(part if isinstance(part, str) else _format_for_command_line(part) for part in Message(message).parts)


def render_description(description: str, annotator: str | None = None) -> str:
    """Return a parameter description or figure caption for the panel.

    These contain no user text, and mark a parameter, annotator or table column with backticks.
    """
    segments = re.split(r"`([^`]+)`", description)
    parts = (_resolve_name(segment, annotator) if index % 2 else segment for index, segment in enumerate(segments))
    return render_for_panel(Message(*parts), annotator)


def _resolve_name(name: str, annotator: str | None) -> Reference:
    owner = _find_parameter_owner(name, annotator)
    if name in load_annotators() and (owner is None or owner != annotator):
        return AnalysisRef(name)
    return ParameterRef(name) if owner else ColumnRef(name)


def _find_parameter_owner(parameter: str, preferred: str | None) -> str | None:
    """Return the name of an annotator that takes `parameter`: `preferred` if it does."""
    owners = [name for name, annotator in load_annotators().items() if parameter in annotator.parameters.model_fields]
    return preferred if preferred in owners else next(iter(owners), None)


def _format_for_panel(reference: Reference, annotator: str | None) -> str:
    match reference:
        case ParameterRef(name, value):
            display = get_field_display(_find_parameter_owner(name, annotator) or "", name)
            if value is None:
                return f"“{display.title}”"
            if isinstance(value, bool):
                return f"“{display.title}” {'on' if value else 'off'}"
            return f"“{display.title}” as “{display.choices.get(str(value), _format_value(value, ', '))}”"
        case AnalysisRef(name):
            return f"“{get_guide(name).title}”"
        case ColumnRef(name):
            return f"“{format_heading(name)}”"
        case HostText():
            return reference.panel


def _format_for_command_line(reference: Reference) -> str:
    match reference:
        case ParameterRef(name, value):
            option = name.replace("_", "-")
            if value is None or isinstance(value, bool):
                return f"--no-{option}" if value is False else f"--{option}"
            return f"--{option} {shlex.quote(_format_value(value, ','))}"
        case HostText(command_line=str(text)):
            return text
    return str(reference)


def _format_value(value: object, separator: str) -> str:
    """Format a parameter value as a user types it: list items joined by `separator`, and a pair as "A:B"."""
    if isinstance(value, list | tuple):
        return separator.join(_format_value(item, ":") for item in value)
    return str(value)
