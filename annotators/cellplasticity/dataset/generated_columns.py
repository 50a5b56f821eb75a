"""Identification of the columns that an earlier run or export wrote into a dataset."""

import json
from collections.abc import Callable, Iterable, Mapping

from cellplasticity.dataset.sources import Source

# The uns key that stores each layer's contents other than its per-cell values.
UNS_KEY = "cellplasticity"
Recognisers = Iterable[Callable[[set[str]], Mapping[str, str]]]


def find_generated_columns(source: Source, recognisers: Recognisers) -> dict[str, str]:
    """Map each generated obs column and obsm key to the name of the layer that wrote it.

    Names without a record in uns are passed to `recognisers`, which identify them by naming convention.
    """
    layer_by_name: dict[str, str] = {}
    for layer in source.list_keys("uns", UNS_KEY):
        if "record" in source.list_keys("uns", UNS_KEY, layer):
            record = json.loads(source.read_element("uns", UNS_KEY, layer, "record"))
            layer_by_name |= dict.fromkeys([*record["columns"].values(), *record["obsm_keys"].values()], layer)
    # Concatenating datasets or converting through R drops uns, and with it the records.
    unrecorded_names = {str(name) for name in (*source.obs.columns, *source.list_keys("obsm"))} - layer_by_name.keys()
    return layer_by_name | {
        name: layer for recognise in recognisers for name, layer in recognise(unrecorded_names).items()
    }
