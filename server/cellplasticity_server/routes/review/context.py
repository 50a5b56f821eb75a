"""What the review routes share: their query models, and the curator and labels of the current request."""

from pathlib import Path

import pandas as pd
from pydantic import Field

from cellplasticity.contract.names import MAIN_LAYER
from cellplasticity.curation.annotation_directory import AnnotationDirectory, collect_curator_labels
from cellplasticity.curation.merge_rules import MergeRule
from cellplasticity.curation.merging import merge_curator_labels
from cellplasticity.curation.refit import find_original_label_key, find_reviewed_label_key
from cellplasticity.curation.review import Review
from cellplasticity.curation.terms import CuratedLabels
from cellplasticity.errors import InputError
from cellplasticity.export.h5ad import require_file_source
from cellplasticity.parameters import Names
from cellplasticity_server.access import get_current_user
from cellplasticity_server.serialization import (
    RequestModel,
)
from cellplasticity_server.service import get_current_service


class LayerQuery(RequestModel):
    layer: str = Field(MAIN_LAYER, description="An annotate layer.")


class CuratedColumnQuery(RequestModel):
    column: str = Field(description="An editable column, by the name that the curators gave it.")
    curators: Names | None = Field(None, description="Whose labels to take. By default, all who have the column.")


class BaseLabelsQuery(CuratedColumnQuery):
    layer: str | None = Field(
        None, description="The annotate layer whose labels undecided cells keep. By default, the one last reviewed."
    )


class MergeQuery(BaseLabelsQuery):
    resolve: MergeRule = Field("refuse", description="How to label a cell on which curators disagree.")


def get_review(name: str) -> Review:
    service = get_current_service()
    layer = service.get_layer(name)
    if "review" not in layer.memo:
        layer.memo["review"] = Review(layer, service.workspace.get_dataset(layer))
    return layer.memo["review"]


def get_annotation_directory() -> AnnotationDirectory:
    return AnnotationDirectory(require_file_source(get_current_service().workspace.data).location.address)


def get_current_curator() -> str | None:
    """Return the curator name of this viewer's annotation file, or None if it has no file."""
    if file := get_current_service().host.get_annotations_path():
        path = Path(file)
        return path.stem if path.absolute().parent in get_annotation_directory().directories else path.name
    return None


def list_curator_names() -> list[str]:
    """Return all curator names, with this viewer's curator first."""
    return list(dict.fromkeys(filter(None, [get_current_curator(), *get_annotation_directory().list_names()])))


def read_curator_file(curator: str) -> pd.DataFrame:
    service = get_current_service()
    if curator != get_current_curator():
        return service.workspace.repository.cell_history.update_table(get_annotation_directory().read_labels(curator))
    labels = service.host.get_curated_labels()
    return labels if labels.empty else labels.set_axis(service.workspace.data.cell_names)


def collect_requested_labels(query: CuratedColumnQuery, may_be_undecided: bool = False) -> pd.DataFrame:
    files = {
        name: read_curator_file(name) for name in list_curator_names() if not query.curators or name in query.curators
    }
    if may_be_undecided and (curator := get_current_curator() or "") in files and query.column not in files[curator]:
        # The page names its column before the first decision creates it.
        files[curator] = pd.DataFrame()
    cells = get_current_service().workspace.data.cell_names
    return collect_curator_labels(query.column, files, cells, query.curators, may_be_undecided)


def find_base_label_key(query: BaseLabelsQuery) -> str | None:
    service = get_current_service()
    if query.layer is None:
        return find_reviewed_label_key(service.workspace, query.column)
    baseline = service.get_layer(query.layer).require_annotator(MAIN_LAYER)
    return find_original_label_key(service.workspace, baseline, query.column)


def require_current_curator() -> str:
    """Return `get_current_curator`. Raise InputError if there is none, or if its file belongs to another user."""
    if (curator := get_current_curator()) is None:
        raise InputError("This viewer has no annotation file to take the decision.")
    if owner := get_annotation_directory().get_owner(curator):
        get_current_user().require_permission(owner, "decide in these annotations")
    return curator


def read_curated_labels(query: MergeQuery) -> CuratedLabels:
    """Return the merged decisions that `query` selects. There need be none, since a curator may confirm only terms."""
    labels = merge_curator_labels(collect_requested_labels(query, may_be_undecided=True), query.resolve)
    curators = query.curators or list(
        dict.fromkeys([*list_curator_names(), *get_annotation_directory().list_metadata_names()])
    )
    return CuratedLabels(query.column, labels, find_base_label_key(query), curators, query.resolve)
