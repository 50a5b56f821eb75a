"""The colours of types and conditions, shared by the viewer and the figures."""

import re
from collections.abc import Iterable

from cellplasticity.contract.colours import FIXED_COLOURS, assign_category_colours
from cellplasticity.dataset.dataset import Dataset


def get_column_colours(data: Dataset, key: str | None, names: Iterable[object] = ()) -> dict[str, str]:
    """Return a colour for each of `names` and each value of column `key`. scanpy's stored colours take precedence."""
    colours = assign_category_colours(names)
    if key is None or key not in data.column_names:
        return colours
    column, stored_colours = data.get_column(key), data.get_uns(f"{key}_colors")
    column_colours = assign_category_colours(data.get_levels(key).categories)
    if column.dtype == "category" and getattr(stored_colours, "ndim", isinstance(stored_colours, list)) == 1:
        pairs = zip(column.cat.categories, stored_colours, strict=False)
        column_colours |= {
            str(name): str(colour)[:7] for name, colour in pairs if re.match(r"#[0-9a-fA-F]{6}", str(colour))
        }
    # If `names` are a reference's types that the column does not have, they must not share its palette.
    if all(name in column_colours or name in FIXED_COLOURS for name in colours):
        return colours | column_colours
    return colours
