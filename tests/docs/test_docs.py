"""The manual's examples, links and generated reference pages."""

import gzip
import os
import re
import subprocess
import sys
from itertools import chain
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from helpers import require_shared_file, simulate_dataset

import cellplasticity as cp
from cellplasticity.engine.registry import load_annotators
from cellplasticity.io.filesystem.downloads import get_download_directory
from cellplasticity_plugin.cli import COMMANDS, main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ALL_PAGES = [*PAGES, ROOT / "CHANGELOG.md", ROOT / "benchmarks/README.md"]
# Their examples take about 20 CPU seconds together.
SLOW_PAGES = ("designs.md", "fates.md", "references.md")


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def simulate_marrow():
    """Return a dataset with the cell types, genes and columns that the examples use."""
    adata = simulate_dataset(600, types=("HSC", "Ery", "Neu"))
    adata.var_names = adata.var_names.map(lambda name: {"Gene10": "Gata1", "Gene20": "Spi1"}.get(name, name))
    adata.obs = adata.obs[["cell_type"]].assign(mouse=np.arange(600) % 6)
    adata.obs["genotype"] = np.where(adata.obs["mouse"] < 3, "WT", "mutant")
    return adata


def parse_table(markdown):
    """Return the header and body of a Markdown table, as rows of strings."""
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in markdown.splitlines() if "---" not in line]


def format_cell(value):
    return f"{value:.2g}" if isinstance(value, float) else str(value)


def is_documented_value(value, text):
    """Return whether `text` shows `value`. A number may differ by 10% or 0.01, and "…" ends a truncated string."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value == pytest.approx(float(text), rel=0.1, abs=0.01)
    return str(value).startswith(text[:-1]) if text.endswith("…") else str(value) == text


def is_documented_table(rows, markdown):
    documented_rows = parse_table(markdown)
    return np.shape(rows) == np.shape(documented_rows) and all(
        map(is_documented_value, chain(*rows), chain(*documented_rows), strict=True)
    )


def format_table(rows):
    return "".join(f"| {' | '.join(map(format_cell, row))} |\n" for row in rows)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if extract_code_blocks(page, "python")], ids=lambda page: page.name
)
def test_python_examples_give_documented_output(page, tmp_path, monkeypatch):
    """A table directly below a code block is the value of the block's last line."""
    if page.name in SLOW_PAGES and not os.environ.get("SLOW_EXAMPLES"):
        pytest.skip("Set SLOW_EXAMPLES=1 to run this page's examples.")
    monkeypatch.chdir(tmp_path)
    Path("sets.gmt").write_text("\t".join(["stem", "", *(f"Gene{number}" for number in range(9))]))
    for name in set(re.findall(r'read_h5ad\("(.+?)"\)', text := page.read_text())):
        Path(name).symlink_to(require_shared_file(f"data/{name}"))
    if "cp.ontology(" in text:
        monkeypatch.setenv("CELLPLASTICITY_CACHE_DIR", str(tmp_path))
        ontology = require_shared_file("data/ontology/cl_terms.obo.gz").read_bytes()
        get_download_directory().mkdir()
        (get_download_directory() / "cl.obo").write_bytes(gzip.decompress(ontology))
    namespace, changed_tables = {"cp": cp, "adata": simulate_marrow()}, []
    for code, table in re.findall(r"^```python\n((?s:.*?))\n```\n\n?((?:\|.*\n)*)", text, re.MULTILINE):
        if table:
            statements, _, expression = code.rpartition("\n")
            exec(statements, namespace)
            output = eval(expression, namespace)
            if not is_documented_table(rows := [list(output), *output.to_numpy(object).tolist()], table):
                changed_tables.append(format_table(rows))
        else:
            exec(code, namespace)
    assert not changed_tables, "The examples now give:\n" + "\n".join(changed_tables)
    if page.name == "tutorial.md":
        assert re.search(r"Monocyte and Dendritic goes from .*\(above random sets\)", Path("report.html").read_text())


@pytest.mark.parametrize("page", ALL_PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked_page = page.parent / target if target else page
        assert linked_page.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked_page.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", ALL_PAGES, ids=lambda page: page.name)
def test_shell_examples_use_existing_options(page):
    script = "".join(extract_code_blocks(page, "sh")).replace("\\\n", " ")
    for name, arguments in re.findall(r"^cellplasticity (\w[\w-]*)(.*)", script, re.MULTILINE):
        # The first argument may be a subcommand, with options of its own.
        commands = [[name], [name, *arguments.split()[:1]]]
        help_text = "".join(CliRunner().invoke(main, [*command, "--help"]).stdout for command in commands)
        options = re.findall(r" (--[a-z-]+)", arguments.partition("#")[0])
        assert [option for option in options if option not in help_text] == [], name


def test_reference_pages_match_declarations(tmp_path):
    # A separate process is needed: click caches a command's help option from the first test that invokes it.
    subprocess.run([sys.executable, ROOT / "scripts/generate_reference.py", tmp_path], check=True)
    expected, actual = (
        {page.name: page.read_text("utf-8") for page in directory.iterdir()}
        for directory in (tmp_path, ROOT / "docs/reference")
    )
    assert sorted(actual) == sorted(expected)
    assert [name for name in expected if actual[name] != expected[name]] == [], "Run `make stubs`."


def test_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []


def test_reference_lists_every_command():
    commands = (ROOT / "docs/reference/commands.md").read_text()
    assert [name for name in (*COMMANDS, *load_annotators()) if f"\n## {name}\n" not in commands] == []
