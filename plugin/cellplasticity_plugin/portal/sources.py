"""Adapt a dataset collection to cellxgene-gateway's ItemSource interface and URL scheme."""

from typing import override

from cellxgene_gateway import dir_util
from cellxgene_gateway.items.item import Item, ItemTree, ItemType
from cellxgene_gateway.items.item_source import ItemSource, LookupResult

from cellplasticity.curation.annotation_directory import AnnotationDirectory, is_valid_annotation_name
from cellplasticity.engine.collection import DatasetCollection, DatasetFile
from cellplasticity.engine.portal_datasets import PortalDatasets
from cellplasticity.io.filesystem.permissions import ANNOTATIONS_SUFFIX


class DatasetItem(Item):
    def __init__(self, dataset_file: DatasetFile) -> None:
        super().__init__(dataset_file.name.rpartition("/")[2], ItemType.h5ad)
        self.dataset_file = dataset_file

    @property
    @override
    def descriptor(self) -> str:
        return self.dataset_file.name


class AnnotationItem(Item):
    def __init__(self, dataset: DatasetItem, name: str) -> None:
        super().__init__(name, ItemType.annotation)
        self.dataset = dataset
        self.directory = AnnotationDirectory(dataset.dataset_file.location)

    @property
    @override
    def descriptor(self) -> str:
        return f"{dir_util.make_annotations(self.dataset.descriptor)}/{self.name}.csv"


class CollectionSource(ItemSource):
    """An item source whose `lookup` creates no files, stays inside the collection, and accepts a viewer's subpaths.

    It lists and finds only the datasets that the request's user may read. `collection` has all of them.
    """

    def __init__(self, name: str, collection: DatasetCollection, datasets: PortalDatasets) -> None:
        self._name = name
        self.collection = collection
        self.datasets = datasets

    def can_read(self, item: DatasetItem) -> bool:
        return self.datasets.can_read(self.collection, item.descriptor)

    def _find_dataset(self, name: str) -> DatasetItem | None:
        dataset_file = self.collection.find_dataset(name)
        return item if dataset_file and self.can_read(item := DatasetItem(dataset_file)) else None

    @property
    @override
    def name(self) -> str:
        return self._name

    @override
    def list_items(self, filter: str | None = None) -> ItemTree:
        prefix = f"{filter.strip('/')}/" if filter else ""
        dataset_files = self.datasets.filter_readable(self.collection, self.collection.list_datasets())
        return ItemTree(
            filter,
            [DatasetItem(dataset_file) for dataset_file in dataset_files if dataset_file.name.startswith(prefix)],
        )

    @override
    def get_local_path(self, item: DatasetItem | AnnotationItem) -> str:
        return (
            item.dataset_file.location
            if isinstance(item, DatasetItem)
            else str(item.directory.get_labels_path(item.name))
        )

    @override
    def get_annotations_subpath(self, item: DatasetItem) -> str:
        return dir_util.make_annotations(item.descriptor)

    @override
    def create_annotation(self, item: DatasetItem, name: str) -> AnnotationItem:
        return AnnotationItem(item, name)

    @override
    def update(self, item: Item) -> None:
        """Do nothing, because items are stateless."""

    @override
    def is_authorized(self, descriptor: str) -> bool:
        """Return True. The interface requires this method, but `lookup` and `can_read` enforce access."""
        return True

    @override
    def lookup(self, descriptor: str) -> LookupResult | None:
        parts = descriptor.split("/")
        for end, part in enumerate(parts, 1):
            if dataset := self._find_dataset("/".join(parts[:end])):
                return LookupResult(dataset)
            name = part.removesuffix(".csv")
            if (
                name != part
                and is_valid_annotation_name(name)
                and (dataset := self.find_annotated_dataset("/".join(parts[: end - 1])))
            ):
                annotation = self.create_annotation(dataset, name)
                if self._contains_annotation(annotation.directory, name):
                    return LookupResult(dataset, annotation)
        return None

    def _contains_annotation(self, directory: AnnotationDirectory, name: str) -> bool:
        return all(map(self.collection.contains_location, directory.list_sibling_addresses(name)))

    def list_annotation_names(self, dataset_file: DatasetFile) -> list[str]:
        directory = AnnotationDirectory(dataset_file.location)
        return [name for name in directory.list_names() if self._contains_annotation(directory, name)]

    def claim_user_annotations(self, dataset: DatasetItem, user: str) -> AnnotationItem | None:
        directory = AnnotationDirectory(dataset.dataset_file.location)
        if not self._contains_annotation(directory, ".owners"):
            return None
        return AnnotationItem(dataset, directory.acquire_user_file(user))

    def find_annotated_dataset(self, directory: str) -> DatasetItem | None:
        """Return the dataset whose annotation directory is `directory`, or None."""
        return self._find_dataset(dir_util.make_h5ad(directory)) if directory.endswith(ANNOTATIONS_SUFFIX) else None
