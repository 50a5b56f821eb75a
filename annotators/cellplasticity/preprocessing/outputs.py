"""The output files of `prepare`: the dataset, the QC figure and table, and a manifest with the design."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import anndata as ad
import pandas as pd
import yaml

from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.design import NO_COLUMN, Design
from cellplasticity.dataset.labels import to_levels
from cellplasticity.errors import InputError
from cellplasticity.export.tables import to_csv
from cellplasticity.io.filesystem.atomic import write_atomically
from cellplasticity.io.filesystem.hdf5 import write_anndata
from cellplasticity.messages import ParameterRef
from cellplasticity.plotting.render import render_figure
from cellplasticity.preprocessing.qc_figure import plot_quality_checks
from cellplasticity.preprocessing.sample_sheet import SAMPLE


def infer_sheet_design(sheet: pd.DataFrame | None, control: str | None) -> dict[str, str]:
    """Return the design parameters for annotate. "control" is omitted if it is neither given nor inferable."""
    n_levels = {} if sheet is None else {name: sheet[name][sheet[name] != ""].nunique() for name in sheet}
    design = {f"{name}_key": name for name in (SAMPLE, "donor", "condition") if n_levels.get(name, 0) > 1}
    if sheet is None or "condition_key" not in design:
        if control is not None:
            raise InputError(
                t"{ParameterRef('control')} needs a sample sheet whose column `condition` has two values or more."
            )
        return design
    sheet_design = Design(
        Dataset.from_anndata(ad.AnnData(obs=sheet.set_axis(sheet.index.astype(str)))), design | {"control": control}
    )
    resolved_control = sheet_design.inferred_control if control is None else sheet_design.control
    return design | ({} if resolved_control is None else {"control": resolved_control})


class OutputFiles:
    def __init__(self, dataset_path: Path, sources: Sequence[Path], overwrite: bool) -> None:
        """Validate the output paths, so that an invalid one raises InputError before any work starts."""
        if dataset_path.suffix != ".h5ad" or not dataset_path.parent.is_dir():
            raise InputError(f"{str(dataset_path)!r} cannot be written. Name an .h5ad file in a directory that exists.")
        if any(source.resolve() == dataset_path.resolve() for source in sources):
            raise InputError(f"{dataset_path.name!r} is a source, which is never written. Choose another file.")
        suffixes = ("_qc.png", "_qc.csv.gz", ".cellplasticity.yaml")
        self.paths = [dataset_path, *(dataset_path.with_name(dataset_path.stem + suffix) for suffix in suffixes)]
        if not overwrite and (existing_path := next((path for path in self.paths if path.exists()), None)):
            raise InputError(t"{existing_path.name!r} exists. Choose another name, or set {ParameterRef('overwrite')}.")

    def write(self, adata: ad.AnnData, barcodes: pd.DataFrame, design: dict[str, str]) -> None:
        """Write all outputs, merging `design` into the annotate section of any existing manifest."""
        dataset_path, figure_path, table_path, manifest_path = self.paths
        write_anndata(adata, dataset_path)
        with write_atomically(figure_path) as temporary_path:
            temporary_path.write_bytes(render_figure(plot_quality_checks(barcodes), "png", dpi=120))
        to_csv(barcodes[barcodes["n_counts"] > 0].reset_index(), table_path)
        design = {key: value for key, value in design.items() if key != "condition_key" or "control" in design}
        existing_manifest = yaml.load(manifest_path.read_bytes(), yaml.BaseLoader) if manifest_path.exists() else None
        existing_manifest = existing_manifest if isinstance(existing_manifest, dict) else {}
        previous_settings = existing_manifest["annotate"] if isinstance(existing_manifest.get("annotate"), dict) else {}
        if (settings := _drop_stale_settings(previous_settings, adata.obs) | design) != previous_settings:
            with write_atomically(manifest_path) as temporary_path:
                text = yaml.safe_dump(existing_manifest | {"annotate": settings}, allow_unicode=True, sort_keys=False)
                temporary_path.write_text(text, "utf-8")


def _drop_stale_settings(settings: dict[str, Any], obs: pd.DataFrame) -> dict[str, Any]:
    """Return `settings` without design parameters that refer to a column or control that `obs` lacks."""
    keys = (f"{name}_key" for name in (SAMPLE, "donor", "condition"))
    stale = {key for key in keys if str(settings.get(key, NO_COLUMN)) not in {NO_COLUMN, *obs}}
    column, control = str(settings.get("condition_key")), settings.get("control")
    if "condition_key" in stale or (
        column in obs and control and control not in list(to_levels(obs[column]).categories)
    ):
        stale |= {"condition_key", "control"}
    return {key: value for key, value in settings.items() if key not in stale}
