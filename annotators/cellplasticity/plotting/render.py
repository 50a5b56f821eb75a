"""Render a figure to the bytes of an image file."""

import io
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from cellplasticity.errors import InputError

MEDIA_TYPES = {"svg": "image/svg+xml", "png": "image/png", "pdf": "application/pdf"}

# These keep text editable and element ids reproducible. matplotlib offers them only as global settings.
_SAVE_RC_PARAMS: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "cellplasticity",
    "svg.image_inline": True,
    "pdf.fonttype": 42,
}
# If either is set, `set_layout_engine(None)` installs an engine.
_LAYOUT_RC_PARAMS: dict[Any, Any] = {"figure.autolayout": False, "figure.constrained_layout.use": False}
_PADDING_INCHES = 0.08
_METADATA_WITHOUT_DATE: dict[str, dict[str, None]] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}
# matplotlib writes control characters in labels unescaped, which is invalid XML.
_INVALID_XML_PATTERN = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]|\xef\xbf[\xbe\xbf]")
# Protects the global settings and matplotlib's shared mathtext parser from concurrent threads.
_SAVE_LOCK = threading.Lock()


def render_figure(figure: Figure, format: str = "svg", *, dpi: int = 200) -> bytes:
    """Return `figure` as SVG, PNG or PDF. In SVG and PDF, `dpi` applies only to rasterised artists."""
    if format not in MEDIA_TYPES:
        raise InputError(f"Cannot draw a figure as {format!r}. Choose one of: {', '.join(MEDIA_TYPES)}.")
    image = io.BytesIO()
    with _SAVE_LOCK, matplotlib.rc_context(_SAVE_RC_PARAMS | _LAYOUT_RC_PARAMS), _freeze_layout(figure):
        bounds = figure.get_tightbbox().padded(_PADDING_INCHES)
        figure.savefig(image, format=format, dpi=dpi, metadata=_METADATA_WITHOUT_DATE[format], bbox_inches=bounds)
    if format == "svg":
        return _INVALID_XML_PATTERN.sub("\N{REPLACEMENT CHARACTER}".encode(), image.getvalue())
    return image.getvalue()


@contextmanager
def _freeze_layout(figure: Figure) -> Iterator[None]:
    """Lay out `figure`, and detach its layout engine in the block. With an engine, `savefig` draws a figure twice."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine(None)
    try:
        yield
    finally:
        figure.set_layout_engine(engine)
