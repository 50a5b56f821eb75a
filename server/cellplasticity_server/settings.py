"""Settings of one viewer. Each is also an environment variable, CELLPLASTICITY_<NAME>."""

import json
import os
from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt, ValidationError

from cellplasticity.errors import InputError

API_PREFIX = "/api/plasticity/v1"
# Fits a selection of two million cells, or the largest gene-set libraries.
MAX_BODY_BYTES = 16 * 2**20
# In base64, this fits the portal's limit of 256 MB on a request.
MAX_MODEL_BYTES = 180 * 2**20
_GATEWAY_HOST_VARIABLES = ("EXTERNAL_HOST", "GATEWAY_HOST")


def _to_variable_name(name: object) -> str:
    return f"CELLPLASTICITY_{str(name).upper()}"


def _split_hosts(hosts: object) -> object:
    return hosts.replace(",", " ").split() if isinstance(hosts, str) else hosts


def _parse_json_text(value: object) -> object:
    return json.loads(value) if isinstance(value, str) else value


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    allowed_hosts: Annotated[tuple[str, ...], BeforeValidator(_split_hosts)] = Field(
        (), description="Names under which the viewer may be reached, besides loopback."
    )
    read_only: bool = Field(False, description="Refuse every request that would change something.")
    max_jobs: PositiveInt = Field(32, description="Jobs that one user may have running or waiting.")
    max_layers: PositiveInt = Field(500, description="Layers that one dataset may have.")
    plain_http: bool = Field(False, description="Listen beyond loopback, though the token is then sent unencrypted.")
    allow_anyone: bool = Field(False, description="Disable authentication.")
    token: str | None = Field(None, repr=False, description="The owner's token, in place of a random one.")
    portal_url: str | None = Field(None, description="The address of the portal's list of datasets, for a link.")
    curate_url: str | None = Field(None, description="The address at which this dataset is curated, for a link.")
    secret: str | None = Field(None, repr=False, description="Accept only requests with this portal secret.")
    portal_slot_directory: str | None = Field(None, description="The directory of the portal's worker slots.")
    portal_max_workers: PositiveInt = Field(1, description="The number of slots in `portal_slot_directory`.")
    # The portal's datasets, which are offered as references only if `secret` is set.
    portal_directory: str | None = Field(None, description="The portal's directory of datasets.")
    portal_bucket: str | None = Field(None, description="The portal's s3:// URL.")
    portal_access: str | None = Field(None, description="The portal's file of access rules.")
    portal_link_targets: Annotated[tuple[str, ...], BeforeValidator(_parse_json_text)] = Field(
        (), description="Other directories that symbolic links in `portal_directory` may point into, as a JSON list."
    )

    @classmethod
    def from_environment(cls) -> Self:
        values = {name: value for name in cls.model_fields if (value := os.environ.get(_to_variable_name(name)))}
        hosts = [values.get("allowed_hosts", ""), *(os.environ.get(name, "") for name in _GATEWAY_HOST_VARIABLES)]
        try:
            return cls.model_validate(values | {"allowed_hosts": " ".join(hosts)})
        except ValidationError as error:
            first_error = error.errors()[0]
            raise InputError(
                f"{_to_variable_name(first_error['loc'][0])} is {first_error['input']!r}. {first_error['msg']}."
            ) from error

    def to_environment(self) -> dict[str, str]:
        """Return the environment variables that pass these settings to a child process."""
        values = self.model_dump() | {"allowed_hosts": ",".join(self.allowed_hosts)}
        values["portal_link_targets"] = json.dumps(self.portal_link_targets)
        return {_to_variable_name(name): "" if value is None else str(value) for name, value in values.items()}
