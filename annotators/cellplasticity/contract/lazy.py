"""A mapping whose values are loaded on access."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any


class LazyMapping(Mapping[str, Any]):
    """Calls a key's loader on access. With `cache=False` it does so every time, and retains no value.

    It is pickled as a plain dict of all values.
    """

    def __init__(self, loaders: Mapping[str, Callable[[], Any]], cache: bool = True) -> None:
        self._loaders, self._is_cached = loaders, cache
        self._loaded: dict[str, Any] = {}

    def __getitem__(self, key: str) -> Any:
        if not self._is_cached:
            return self._loaders[key]()
        if key not in self._loaded:
            self._loaded[key] = self._loaders[key]()
        return self._loaded[key]

    def __contains__(self, key: object) -> bool:
        return key in self._loaders

    def __iter__(self) -> Iterator[str]:
        return iter(self._loaders)

    def __len__(self) -> int:
        return len(self._loaders)

    def __reduce__(self) -> tuple[type[dict[str, Any]], tuple[dict[str, Any]]]:
        return dict, (dict(self),)
