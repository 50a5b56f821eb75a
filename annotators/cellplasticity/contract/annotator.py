"""The declaration of an annotator, and the context in which it runs."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from cellplasticity.contract.hooks import Hook
from cellplasticity.contract.progress import Mapper, Progress, ignore_progress
from cellplasticity.contract.result import Result

if TYPE_CHECKING:
    from cellplasticity.contract.layer import Layer
    from cellplasticity.dataset.dataset import Dataset
    from cellplasticity.parameters import Parameters


@dataclass(frozen=True)
class Context:
    """The services that a host provides to a running annotator."""

    # The name of the output layer.
    name: str = ""
    # Takes the completed fraction and a message. It raises CancelledError when the job is cancelled.
    progress: Progress = ignore_progress
    # The input layers that the `Dependencies` hook declared, by role.
    layers: Mapping[str, Layer] = field(default_factory=dict)
    # Stores a preliminary result, which the final result replaces.
    publish: Callable[[Result], None] = lambda result: None
    # Like the built-in `map`. It may run on a cluster, so the function and its items must be picklable.
    map: Mapper = map

    def get_layer(self, role: str) -> Layer:
        return self.layers[role]


@dataclass(frozen=True)
class Usage:
    """The signature and help text of an annotator's Python function."""

    # The columns and tables that it writes.
    outputs: str = ""
    # The arguments of a typical call, after `adata`.
    example: str = ""
    # The parameter that may be passed by position. By default, the first.
    positional: str | None = None


@dataclass(frozen=True, eq=False)
class Annotator:
    """One analysis. Its Python function, subcommand, route, manifest section and form are generated from this."""

    name: str
    summary: str
    parameters: type[Parameters]
    run: Callable[[Dataset, Any, Context], Result]
    _: KW_ONLY
    # Increment it when the same input gives a different result, so that stored layers are not reused.
    version: int = 1
    # "module:name" of its `Guide`. Without one, the panel and the report use `summary` and the parameter names.
    guide: str | None = None
    # A module with one function per figure: (layer, dataset, **options) -> matplotlib Figure.
    figures: str | None = None
    usage: Usage = Usage()
    # See `contract.hooks`.
    hooks: tuple[Hook, ...] = ()

    def get_hooks[HookType: Hook](self, hook_type: type[HookType]) -> list[HookType]:
        """Return all hooks of `hook_type`, in order of declaration."""
        return [hook for hook in self.hooks if isinstance(hook, hook_type)]

    def find_hook[HookType: Hook](self, hook_type: type[HookType]) -> HookType | None:
        """Return the first hook of `hook_type`, or None."""
        return next(iter(self.get_hooks(hook_type)), None)


def lazy_import_function(target: str) -> Callable[..., Any]:
    """Return a function that imports `target` ("module:name") when called, so that a declaration imports quickly."""

    def call_target(*arguments: Any) -> Any:
        return resolve_name(target)(*arguments)

    return call_target
