"""A validated request to run an annotator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from cellplasticity.contract import Annotator, Note
from cellplasticity.contract.hooks import AnnotationTrigger, DefaultName
from cellplasticity.contract.provenance import Origin
from cellplasticity.parameters import Parameters
from cellplasticity.storage.hashing import serialize_parameters


@dataclass(frozen=True)
class Request:
    """The output of `Planner` and the input of `execute_request`."""

    annotator: Annotator
    parameters: Parameters
    # The name of the output layer.
    name: str
    user: str | None = None
    # Whether it may replace other users' layers.
    admin: bool = True
    # By role: the name of a stored layer, or the request that will compute it.
    dependencies: Mapping[str, str | Request] = field(default_factory=dict)
    origin: Origin = "user"
    # Whether it recomputes the layer `name`, which it may then replace without `overwrite`.
    is_rerun: bool = False
    # Whether the parameter `name` was `AUTOMATIC_NAME`. `parameters.name` is then None.
    has_automatic_name: bool = False
    # Notes on the parameter values that the planner filled in.
    notes: Sequence[Note] = ()

    @property
    def triggers_annotation(self) -> bool:
        """Whether annotate runs on the resulting labels."""
        trigger = self.annotator.find_hook(AnnotationTrigger)
        return self.origin == "user" and trigger is not None and trigger.is_triggered(self.parameters)

    @property
    def has_generated_name(self) -> bool:
        """Whether the layer may take another name if its own is in use."""
        has_naming_hook = self.annotator.find_hook(DefaultName) is not None
        return self.has_automatic_name or (self.parameters.name is None and has_naming_hook)

    @cached_property
    def recorded_parameters(self) -> dict[str, Any]:
        return serialize_parameters(self.parameters)

    def fill_stored_parameters(self, stored_values: Mapping[str, Any]) -> dict[str, Any]:
        """Return a layer's recorded parameters, with the defaults of those that were added after it was stored."""
        fields = self.annotator.parameters.model_fields
        return {key: fields[key].default for key in self.recorded_parameters} | dict(stored_values)
