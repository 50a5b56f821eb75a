"""`cellplasticity demo`: open scanpy's bundled PBMC dataset in the viewer."""

from pathlib import Path
from typing import Any

import click
import platformdirs

from cellplasticity.io.filesystem.atomic import make_storage_error
from cellplasticity.io.filesystem.hdf5 import write_anndata
from cellplasticity_plugin.cli.launch import build_launch_parameters, run_viewer


def _ensure_demo_dataset() -> Path:
    """Return the path of the demo dataset. On first use, convert scanpy's zipped Zarr store to a writable location."""
    path = platformdirs.user_data_path("cellplasticity") / "demo" / "pbmc.h5ad"
    if not path.exists():
        from scanpy.datasets import pbmc68k_reduced

        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise make_storage_error(path.parent, error) from error
        write_anndata(pbmc68k_reduced(), path)
    return path


def run_demo(**options: Any) -> None:
    title = options["title"] or "PBMC (Zheng et al. 2017)"
    run_viewer(**options | {"datapath": str(_ensure_demo_dataset()), "title": title})


command = click.Command(
    "demo",
    params=[parameter for parameter in build_launch_parameters() if parameter.name != "datapath"],
    callback=run_demo,
    help="Open 700 real blood cells, annotated, in the viewer. They come with scanpy, so no network is needed.",
)
