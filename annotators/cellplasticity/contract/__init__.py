"""The plugin API: what an annotator declares, receives and returns. It imports no numerical code."""

from cellplasticity.contract.annotator import Annotator, Context, Usage, lazy_import_function
from cellplasticity.contract.hooks import LayerDependency, Route
from cellplasticity.contract.notes import Note, Notes, make_caution, make_detail
from cellplasticity.contract.progress import Mapper, Progress, ignore_progress, scale_progress
from cellplasticity.contract.result import Result

__all__ = [
    "Annotator",
    "Context",
    "LayerDependency",
    "Mapper",
    "Note",
    "Notes",
    "Progress",
    "Result",
    "Route",
    "Usage",
    "ignore_progress",
    "lazy_import_function",
    "make_caution",
    "make_detail",
    "scale_progress",
]
