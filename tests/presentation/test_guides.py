"""Consistency of the annotators' guides with their declarations."""

import pytest

from cellplasticity.engine.registry import load_annotators
from cellplasticity.pl import list_figure_options
from cellplasticity.presentation.descriptions import get_guide


@pytest.mark.parametrize("name", sorted(load_annotators()))
def test_guide_fields_are_parameters_or_figure_options(name):
    figure_options = {option for options in list_figure_options().values() for option in options}
    assert set(get_guide(name).fields) <= {*load_annotators()[name].parameters.model_fields, *figure_options}
