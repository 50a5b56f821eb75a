"""Messages with references, as Python, the command line and the panel show them."""

import inspect
import pickle
import re
from importlib import import_module

import pytest
from pydantic import field_validator

import cellplasticity as cp
from cellplasticity.engine.registry import load_annotators
from cellplasticity.errors import InputError
from cellplasticity.messages import OBS_COLUMN, AnalysisRef, ColumnRef, Message, ParameterRef
from cellplasticity.parameters import Parameters, validate_parameters
from cellplasticity.presentation.descriptions import get_guide
from cellplasticity.presentation.questions import describe_form
from cellplasticity.presentation.rendering import render_description, render_for_command_line, render_for_panel


def render_for_all_hosts(message):
    return str(message), render_for_command_line(message), render_for_panel(message, "de")


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        (ParameterRef("sample_key"), ("sample_key", "--sample-key", "“Samples”")),
        (ParameterRef("method", "wilcoxon"), ("method='wilcoxon'", "--method wilcoxon", "“Test” as “Over cells”")),
        (ParameterRef("control", "no drug"), ("control='no drug'", "--control 'no drug'", "“Control” as “no drug”")),
        (ParameterRef("overwrite", True), ("overwrite=True", "--overwrite", "“Replace” on")),
        (
            ParameterRef("contrasts", [["b", "a"], ["c", "a"]]),
            ("contrasts=[['b', 'a'], ['c', 'a']]", "--contrasts b:a,c:a", "“Comparisons” as “b:a, c:a”"),
        ),
        (AnalysisRef("annotate"), ("annotate", "annotate", "“Hybrids and Phc”")),
        (ColumnRef("log_fc"), ("log_fc", "log_fc", "“Log2 fold change”")),
        (OBS_COLUMN, ("obs column", "obs column", "column")),
    ],
)
def test_each_host_spells_reference(reference, expected):
    assert render_for_all_hosts(Message(reference)) == expected


@pytest.mark.parametrize("name", ["obs column", "sample_key", "run annotate", "obsm['x']", "`x`"])
def test_user_text_is_not_rewritten(name):
    error = InputError(t"There is no {OBS_COLUMN} {name!r}.")
    assert render_for_panel(error.message) == f"There is no column {name!r}."


def test_wrapped_error_retains_references():
    cause = InputError(t"Set {ParameterRef('sample_key')}.")
    assert render_for_command_line(InputError(t"It failed. {cause}").message) == "It failed. Set --sample-key."


def test_pickled_error_retains_references():
    error = InputError(t"Set {ParameterRef('sample_key')}.")
    assert pickle.loads(pickle.dumps(error)).message.parts == error.message.parts


def test_validator_error_retains_references():
    class ExampleParameters(Parameters):
        max_draws: int = 1

        @field_validator("max_draws")
        @classmethod
        def reject_value(cls, value):
            raise InputError(t"It requires {ParameterRef('sample_key')}.")

    with pytest.raises(InputError) as error_info:
        validate_parameters(ExampleParameters, {"max_draws": 2}, "example")
    assert render_for_all_hosts(error_info.value.message) == (
        "example: max_draws cannot be 2: it requires sample_key.",
        "example: --max-draws cannot be 2: it requires --sample-key.",
        "“Max draws” cannot be 2: it requires “Samples”.",
    )


def test_description_resolves_backticked_names():
    description = render_description("See `sample_key`, `log_fc` and `annotate`.", "de")
    assert description == "See “Samples”, “Log2 fold change” and “Hybrids and Phc”."


def iter_panel_texts(name):
    """Yield the questions, form hints and figure captions of the annotator `name`."""
    yield from (question.text for question in get_guide(name).questions)
    yield from (field["hint"] for field in describe_form(name)["fields"].values())
    if module_name := load_annotators()[name].figures:
        for figure_name in cp.pl.list_figure_options():
            function = getattr(import_module(module_name), figure_name, None)
            if inspect.isfunction(function):
                yield render_description((inspect.getdoc(function) or "").partition("\n\n")[0], name)


@pytest.mark.parametrize("name", sorted(load_annotators()))
def test_panel_text_has_no_python_names(name):
    parameter_names = {key for annotator in load_annotators().values() for key in annotator.parameters.model_fields}
    python_names = {key for key in parameter_names if "_" in key} | {"obs", "obsm", "obsp", "uns", "tfs"}
    assert [text for text in iter_panel_texts(name) if python_names & set(re.findall(r"\w+", text))] == []
