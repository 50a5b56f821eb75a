"""Rendering the report's template and writing the file."""

import os
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import count
from pathlib import Path

from cellplasticity.api import Data, open_workspace_for_reading
from cellplasticity.contract import Progress, ignore_progress
from cellplasticity.contract.names import MAIN_LAYER
from cellplasticity.engine.workspace import Workspace
from cellplasticity.errors import InputError
from cellplasticity.io.filesystem.atomic import write_atomically
from cellplasticity.messages import AnalysisRef
from cellplasticity.report.sections import build_section
from cellplasticity.report.templating import render_template

# The terms that the report explains once, each with the pattern that finds it in a finding or a methods paragraph.
_GLOSSARY = (
    (
        "Hybrid",
        "[Hh]ybrid|Phc",
        "A cell that the model of the cell types finds about equally likely to be either of two types. It may be "
        "between the two, or merely hard to call.",
    ),
    (
        "Phc",
        "Phc",
        "The percentage of hybrid cells: the share of hybrids among the cells on the transition between two types, "
        "which are the cells that are probably one or the other.",
    ),
    (
        "Ambiguity",
        "ambiguity",
        "The hybrid flag with soft edges: highest for a cell that is evenly torn between two types, and near 0 for a "
        "clear call. Its mean follows Phc and varies less by chance, so conditions are compared on it.",
    ),
    ("Mixed cell", "mixed (cell|share)", "A cell that clearly holds RNA of two types."),
    (
        "More or less plastic",
        "plastic\\b",
        "Having more or less ambiguity, or a larger or smaller share of mixed cells, than the control.",
    ),
)


def write_report(
    source: Data,
    path: str | os.PathLike[str],
    *,
    layers: Sequence[str] | None = None,
    progress: Progress = ignore_progress,
) -> Path:
    """Write the report of an AnnData or an .h5ad file to `path`: every stored layer, or those named."""
    path = Path(path).expanduser()
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"A report is an HTML file, and {path.name!r} is not named as one. End its name with .html.")
    workspace = open_workspace_for_reading(source)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(render_report(workspace, layers, progress), encoding="utf-8")
    return path


def render_report(
    workspace: Workspace, layers: Sequence[str] | None = None, progress: Progress = ignore_progress
) -> str:
    """Return the report's HTML for `layers`. By default it has all layers, starting with the main one."""
    repository = workspace.repository
    names = dict.fromkeys(layers or sorted(repository.get_entries(), key=lambda name: name != MAIN_LAYER))
    if not names:
        raise InputError(
            t"{workspace.data.name} has no stored layers to report. Run {AnalysisRef(MAIN_LAYER)} on it first."
        )
    n_figures, figure_counter = sum(len(repository.get_entry(name).figures) for name in names), count()

    def report_progress() -> None:
        progress(next(figure_counter) / n_figures, "Drawing the report's figures")

    sections = [build_section(workspace, name, report_progress) for name in names]
    text = " ".join(f"{section.finding} {section.methods}" for section in sections)
    return render_template(
        "report.html",
        dataset=workspace.data.name,
        n_cells=workspace.data.n_cells,
        sections=sections,
        glossary=[(term, meaning) for term, pattern, meaning in _GLOSSARY if re.search(pattern, text)],
        references=sorted({reference for section in sections for reference in section.references}),
        date=datetime.now(UTC).strftime("%Y-%m-%d"),
        version=version("cellplasticity"),
    )
