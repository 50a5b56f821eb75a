"""URLs for viewing and curating a dataset."""

from urllib.parse import quote

from cellxgene_gateway import flask_util

from cellplasticity_plugin.portal.sources import CollectionSource, DatasetItem


def get_view_base_url(source: CollectionSource) -> str:
    """Return the URL prefix of the viewers of `source`."""
    return flask_util.view_url("_", source.name).removesuffix("_")


def build_annotations_url(
    source: CollectionSource, item: DatasetItem, name: str | None = None, base_url: str | None = None
) -> str:
    """Return the URL of the annotation file `name`. Without `name`, the URL redirects each user to their own file."""
    subpath = source.get_annotations_subpath(item)
    return f"{base_url or get_view_base_url(source)}{quote(f'{subpath}/{name}.csv' if name else subpath)}/"
