"""The annotations of a portal's viewer, which serves all readers and curators of its dataset."""

from collections.abc import Mapping
from functools import lru_cache
from typing import override

from werkzeug.local import LocalProxy

from cellplasticity.curation.annotation_directory import AnnotationDirectory
from cellplasticity_plugin.viewer.cellxgene_adapter.adaptor import LayerAdaptor
from cellplasticity_plugin.viewer.cellxgene_adapter.annotations import SafeAnnotations
from cellplasticity_server.access import get_annotation_name

# An evicted file is read again on its next request.
_MAX_CACHED_FILES = 128


class _CuratorAnnotations(SafeAnnotations):
    """The labels and gene sets of the annotation file `name`."""

    def __init__(self, config: Mapping[str, bool], directory: AnnotationDirectory, name: str) -> None:
        super().__init__(config, None, None, None)
        self._default_location = directory, name

    @override
    def _claim_file(self, filename: str) -> None:
        """Assign no owner. The portal does, to the signed-in user and not to this process's account."""

    @override
    def _list_notices(self) -> list[str]:
        """Return no notices. They describe the directories of this process's account, which curators cannot open."""
        return []


class _ReaderAnnotations(SafeAnnotations):
    """No labels, and read-only gene sets from `gene_sets_file` if it is set."""

    def __init__(self, gene_sets_file: str | None) -> None:
        super().__init__({"user-annotations": False, "genesets-save": False}, None, None, gene_sets_file)

    @override
    def _get_filename(self, data_adaptor: LayerAdaptor, anno_name: str) -> None:
        """Return None, because the default file is that of the curator who has this process's login name."""


def install_portal_annotations(adaptor: LayerAdaptor) -> None:
    """Replace cellxgene's one annotations object with a proxy for that of the current request's annotation file.

    Each file has its own object, so curators share no cache, lock or gene-set transaction id.
    """
    launch_annotations: SafeAnnotations = adaptor.dataset_config.user_annotations

    @lru_cache(_MAX_CACHED_FILES)
    def open_annotations(name: str | None) -> SafeAnnotations:
        if name is None:
            return _ReaderAnnotations(launch_annotations.gene_sets_output_file)
        return _CuratorAnnotations(launch_annotations.config, adaptor.open_annotation_directory(), name)

    adaptor.dataset_config.user_annotations = LocalProxy(lambda: open_annotations(get_annotation_name()))
