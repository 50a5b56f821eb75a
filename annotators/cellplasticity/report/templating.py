"""The Jinja environment of the report and of a layer's display in a notebook. It escapes every value."""

from base64 import b64encode
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from cellplasticity.contract.guide import format_count
from cellplasticity.io.filesystem.redaction import redact_paths


def render_template(name: str, **values: Any) -> str:
    templates = Environment(
        loader=PackageLoader("cellplasticity.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"base64": lambda content: b64encode(content).decode(), "redact_paths": redact_paths}
    templates.globals["format_count"] = format_count
    return templates.get_template(name).render(values)
