"""Write the manual's reference pages from the declared annotators, commands and routes.

Usage: generate_reference.py OUTPUT_DIRECTORY
"""

import inspect
import sys
from importlib import import_module
from pathlib import Path

import click
from flask import Blueprint, Flask

import cellplasticity as cp
from cellplasticity.contract import shared_text
from cellplasticity.engine.registry import load_annotators
from cellplasticity.presentation.descriptions import get_field_display, get_guide
from cellplasticity_plugin.cli import COMMANDS, main
from cellplasticity_server.app import BLUEPRINTS
from cellplasticity_server.openapi import build_openapi_document
from cellplasticity_server.routes.jobs import build_annotator_blueprint
from cellplasticity_server.settings import API_PREFIX

NOTICE = "<!-- Made by `make stubs` from the declarations. -->"
BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}
FUNCTIONS = ("prepare", "fit", "load_model", "layers", "get_layer", "get_column", "rerun")


def format_table(headings, rows):
    """Return a Markdown table, or "" if there are no rows."""

    def format_row(cells):
        texts = (" ".join(str(cell).split()).replace("|", r"\|").replace("<n", "&lt;n") for cell in cells)
        return f"| {' | '.join(texts)} |"

    rows = list(rows)
    return "\n".join([format_row(headings), "|---" * len(headings) + "|", *map(format_row, rows)]) if rows else ""


def build_parameter_row(annotator, name, field):
    limits = [
        f"{sign} {getattr(constraint, key):,}"
        for constraint in field.metadata
        for key, sign in BOUNDS.items()
        if hasattr(constraint, key)
    ]
    display = get_field_display(annotator, name)
    choices = [f"`{choice}`" for choice in display.choices]
    default = "required" if field.is_required() else "" if field.default is None else f"`{field.default!r}`"
    return f"`{name}`", display.title, default, ", ".join(limits + choices), field.description


def iter_figure_rows(annotator):
    if not annotator.figures:
        return
    module = import_module(annotator.figures)
    for name in cp.pl.list_figure_options():
        if inspect.isfunction(figure_function := getattr(module, name, None)):
            parameter_names = list(inspect.signature(figure_function).parameters)
            if parameter_names[:2] == ["layer", "data"]:
                options = ", ".join(f"`{option}`" for option in parameter_names[2:])
                yield f"`{name}`", options, inspect.getdoc(figure_function)


def build_analysis_section(name, annotator):
    guide, fields = get_guide(name), annotator.parameters.model_fields
    example = ", ".join(filter(None, ["adata", annotator.usage.example]))
    return [
        f"## {name}",
        f"**{guide.title}.** {annotator.summary}",
        f"`cp.{name}({example})`",
        annotator.usage.outputs,
        format_table(
            ["Parameter", "In the panel", "Default", "Values", "Meaning"],
            (build_parameter_row(name, *field_item) for field_item in fields.items()),
        ),
        format_table(
            ["Column of its tables", "Meaning"],
            ((f"`{column}`", description) for column, description in guide.columns.items()),
        ),
        format_table(["Figure", "Options", "Shows"], sorted(iter_figure_rows(annotator))),
    ]


def generate_python_page():
    yield "# Python and the analyses"
    yield "Each analysis is `cp.NAME(adata or path, ...)`, `cellplasticity NAME DATA.h5ad` and `POST NAME`."
    for name, annotator in sorted(load_annotators().items()):
        yield from build_analysis_section(name, annotator)
    yield "## Columns that tables share"
    yield format_table(
        ["Column", "Meaning"], ((f"`{column}`", meaning) for column, meaning in shared_text.COLUMN_DESCRIPTIONS.items())
    )
    for name in (*FUNCTIONS, "pl.figure", "pl.available"):
        function = getattr(cp.pl if "." in name else cp, name.removeprefix("pl."))
        yield f"## {name}\n\n```text\n{inspect.getdoc(function)}\n```"


def generate_help_sections(command, path):
    context = click.Context(command, info_name=path, terminal_width=110, **main.context_settings)
    yield f"## {path.removeprefix('cellplasticity ')}\n\n```text\n{command.get_help(context)}\n```"
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from generate_help_sections(subcommand, f"{path} {name}")


def generate_commands_page():
    yield "# The command line"
    yield "A list is `--genes Gata1,Klf1`, a repeated option, or JSON. Bad input gives one message and exit status 2."
    for name in (*COMMANDS, *sorted(load_annotators())):
        yield from generate_help_sections(main.get_command(click.Context(main), name), f"cellplasticity {name}")


def generate_routes_page():
    app, api = Flask(__name__), Blueprint("cellplasticity", __name__, url_prefix=API_PREFIX)
    for routes in (*BLUEPRINTS, build_annotator_blueprint()):
        api.register_blueprint(routes)
    app.register_blueprint(api)
    openapi_document = build_openapi_document(app)
    yield "# HTTP routes"
    yield f"Each is below `{API_PREFIX}`. [Scripts and HTTP](../http.md) explains jobs, tables and errors."
    for path, methods in openapi_document["paths"].items():
        for method, operation in methods.items():
            yield f"## {method.upper()} {path}\n\n{operation['summary']}"
            fields = {schema["name"]: schema["schema"] for schema in operation["parameters"] if schema["in"] == "query"}
            if (name := path.lstrip("/")) in load_annotators():
                yield f"It takes [the analysis's parameters](python.md#{name})."
            elif body := operation.get("requestBody"):
                model = body["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]
                fields = openapi_document["components"]["schemas"][model]["properties"]
            rows = (
                (f"`{key}`", schema.get("default") or "", schema.get("description", ""))
                for key, schema in fields.items()
            )
            yield format_table(["Field", "Default", "Meaning"], rows)


def write_pages(output_directory):
    output_directory.mkdir(exist_ok=True)
    pages = {"python": generate_python_page(), "commands": generate_commands_page(), "routes": generate_routes_page()}
    for name, parts in pages.items():
        (output_directory / f"{name}.md").write_text("\n\n".join(filter(None, [NOTICE, *parts])) + "\n", "utf-8")


if __name__ == "__main__":
    write_pages(Path(sys.argv[1]))
