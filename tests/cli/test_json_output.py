"""`--json` on the analysis commands."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from helpers import simulate_dataset

import cellplasticity as cp
from cellplasticity.contract import Annotator, Result
from cellplasticity.engine.registry import load_annotators
from cellplasticity.parameters import Parameters
from cellplasticity_plugin.cli import main
from cellplasticity_plugin.cli.annotator import build_annotator_command


@pytest.fixture
def path(tmp_path):
    simulate_dataset(120).write_h5ad(tmp_path / "cells.h5ad")
    return tmp_path / "cells.h5ad"


def run_with_json(command, *arguments):
    """Return stdout as strict JSON, which has no NaN or Infinity."""
    result = CliRunner().invoke(command, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout, parse_constant=pytest.fail)


@pytest.mark.parametrize("name", load_annotators())
def test_every_analysis_command_takes_json(name):
    assert "--json" in CliRunner().invoke(main, [name, "--help"]).stdout


def test_json_holds_the_stored_result(path):
    record = run_with_json(
        main, "de", path, "--condition-key", "condition", "--min-cells", 3, "-o", path.with_name("copy.h5ad")
    )
    table = cp.get_layer(path, "de").tables["de"]
    assert (record["name"], record["output"]) == ("de", str(path.with_name("copy.h5ad")))
    assert "stim (2 samples) against ctrl (2)" in record["finding"] and "Settings" in record["methods"]
    assert pd.DataFrame(record["tables"]["de"]["rows"]).to_dict("list") == table.to_dict("list")
    assert run_with_json(main, "layers", path, "de", "--rerun")["tables"] == record["tables"]


def test_json_includes_the_triggered_annotation(path):
    record = run_with_json(main, "label", path, "--cluster-key", "cell_type", "--names", "A=T; B=NK; C=Mono")
    assert set(record["annotation"]["info"]["types"]) == {"T", "NK", "Mono"}


def test_stdout_is_valid_json_despite_prints_and_missing_values(path, monkeypatch):
    def run_noisy(data, parameters, context):
        print("Starting")
        values = pd.DataFrame({"value": [np.nan, np.inf], "label": pd.Categorical([None, "é"])})
        return Result(tables={"values": values, "huge": pd.DataFrame({"value": np.zeros(100_001)})})

    monkeypatch.setitem(load_annotators(), "noisy", annotator := Annotator("noisy", "Prints.", Parameters, run_noisy))
    tables = run_with_json(build_annotator_command(annotator), path)["tables"]
    assert tables["values"]["rows"] == [{"value": None, "label": None}, {"value": None, "label": "é"}]
    assert tables["huge"] == {"n_rows": 100_001, "columns": ["value"], "rows": None}


def test_error_leaves_stdout_empty(path):
    result = CliRunner().invoke(main, ["de", str(path), "--condition-key", "nonesuch", "--json"])
    assert (result.exit_code, result.stdout) == (2, "") and "nonesuch" in result.stderr
