"""Detection of fitted flows between types that no sampled cells support."""

import pandas as pd

# An inflow below this fraction of the type's maximum size is treated as noise.
MIN_INFLOW_FRACTION = 0.1


def select_supported_flows(flux: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `flux` whose boundary has sampled cells. Other flows are artefacts that fill a type."""
    return flux[flux["n_between"] > 0] if "n_between" in flux else flux


def find_unsupported_types(transport: pd.DataFrame, flux: pd.DataFrame) -> list[str]:
    """Return the types whose inflow mostly crosses boundaries without sampled cells."""
    inflow, supported_inflow = (
        (rows["flux"] * (rows["time_to"] - rows["time_from"])).groupby(rows["type_b"].to_numpy()).sum()
        for rows in (flux, select_supported_flows(flux))
    )
    max_size = transport.groupby(["target", "time_to"])["cells"].sum().groupby("target").max().reindex(inflow.index)
    unsupported_inflow = inflow - supported_inflow.reindex(inflow.index, fill_value=0)
    is_unsupported = (unsupported_inflow > inflow / 2) & (unsupported_inflow > MIN_INFLOW_FRACTION * max_size)
    return list(unsupported_inflow.index[is_unsupported])
