"""Export of a dynamics layer's preprocessed data in the input format of pseudodynamics+."""

from anndata import AnnData

from cellplasticity.contract.layer import Layer
from cellplasticity.errors import InputError


def to_pseudodynamics(adata: AnnData, layer: Layer) -> AnnData:
    """Return a copy of the cells that have a time, with `pop`, `timepoint_tx_days`, `DM_scaled`, `Delta_DM` and
    `split`.
    """
    if layer.annotator != "dynamics" or not layer.cells.equals(adata.obs_names):
        raise InputError(f"The layer {layer.name!r} is not a result of dynamics on these cells. Run dynamics on them.")
    has_time, sizes = layer.column("time").notna().to_numpy(), layer.table("population")
    exported = adata[has_time].copy()
    days = sizes.time.to_numpy()
    # Columns are stored as float32, and pseudodynamics+ needs each cell's time to equal an entry of `t` exactly.
    exported.obs["timepoint_tx_days"] = days[days.astype("float32").searchsorted(layer.column("time")[has_time])]
    exported.obs["split"] = layer.column("split").array[has_time]
    exported.obsm["DM_scaled"] = layer.array("state")[has_time]
    exported.obsm["Delta_DM"] = layer.array("change")[has_time]
    std = sizes["std"].fillna(0).to_numpy()
    exported.uns["pop"] = {
        "t": days,
        "mean": sizes.observed.to_numpy(),
        "std": std,
        "var": std**2,
        "n_lib": sizes.n_replicates.clip(lower=1).to_numpy(),
    }
    return exported
