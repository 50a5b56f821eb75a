"""All code that uses the internals of cellxgene 1.3.0's server, whose import name is `server`.

Importing this package patches cellxgene, and raises InputError if it is not installed.
"""

from cellplasticity_plugin import stock_packages

stock_packages.add_to_import_path()

from cellplasticity_plugin.viewer.cellxgene_adapter.compat import apply_compatibility_patches  # noqa: E402

apply_compatibility_patches()
