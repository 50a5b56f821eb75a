"""Import of cellxgene without the slow modules that only its overridden or patched functions use.

This is not part of importing `cellxgene_adapter`, which therefore also serves to run an unmodified cellxgene.
"""

import sys
from importlib import import_module
from importlib.metadata import version
from typing import Any

from cellplasticity.lazy_modules import LazyModule


def import_cellxgene() -> None:
    """Import cellxgene's AnnData adaptor, giving it proxies for those modules. Later imports get the real ones."""
    # The attributes are those that cellxgene reads while it is imported.
    attributes_by_module: dict[str, dict[str, Any]] = {
        "anndata": {"__version__": version("anndata")},
        "boto3": {},
        "botocore": {},
        "server.cli.upgrade": {"validate_version_str": _validate_version},
        "server.common.compute.diffexp_generic": {},
        "server.common.compute.estimate_distribution": {},
    }
    names = attributes_by_module.keys() - sys.modules.keys()
    for name in names:
        sys.modules[name] = LazyModule(name)
        vars(sys.modules[name]).update(attributes_by_module[name])
    try:
        import_module("server.common.compute")
        import_module("server.data_anndata.anndata_adaptor")
    finally:
        for name in names:
            del sys.modules[name]


def _validate_version(text: str) -> bool:
    return import_module("server.cli.upgrade").validate_version_str(text)
