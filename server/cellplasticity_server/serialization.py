"""Request parsing and response serialization."""

import tempfile
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from flask import Response, request, send_file
from pydantic import BaseModel, ConfigDict
from pydantic_core import from_json

from cellplasticity.errors import InputError
from cellplasticity.export.tables import to_csv
from cellplasticity.parameters import validate_parameters

View = Callable[..., Any]


class RequestModel(BaseModel):
    """Base model for a route's query string or JSON body."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


def read_json_object() -> dict[str, Any]:
    """Return the request body as a dict, which is empty for an empty body."""
    try:
        values = from_json(request.get_data() or b"{}", allow_inf_nan=False)
    except ValueError as error:
        raise InputError(f'The body is not JSON ({error}). Send an object, such as {{"genes": ["Gata1"]}}.') from None
    if not isinstance(values, dict):
        raise InputError(f"The body is a JSON {type(values).__name__}. Send an object of names and values.")
    return values


def read_body[Model: BaseModel](model: type[Model]) -> Model:
    return validate_parameters(model, read_json_object(), "The request")


def read_query[Model: BaseModel](model: type[Model]) -> Model:
    return validate_parameters(model, request.args.to_dict(), "The query")


def declare_models(
    request_model: type[BaseModel] | None = None, response_model: type[BaseModel] | None = None
) -> Callable[[View], View]:
    """Decorate a view with the models that describe its request and response in the OpenAPI document."""

    def decorate(view: View) -> View:
        vars(view).update(request_model=request_model, response_model=response_model)
        return view

    return decorate


def parse_request(model: type[BaseModel]) -> Callable[[View], View]:
    """Decorate a view to receive its GET query or POST body, validated as `model`, as its first argument."""

    def decorate(view: View) -> View:
        @declare_models(request_model=model)
        @wraps(view)
        def call_view(**path_variables: str) -> Any:
            return view(read_body(model) if request.method == "POST" else read_query(model), **path_variables)

        return call_view

    return decorate


def to_records(frame: pd.DataFrame) -> list[dict[Any, Any]]:
    """Convert `frame` to one dict per row, with None for missing and infinite values."""
    names = list(frame.columns)
    return [
        dict(zip(names, row, strict=True))
        for row in zip(*(_to_json_values(column) for _, column in frame.items()), strict=True)
    ]


def _to_json_values(column: pd.Series) -> list[Any]:
    values = column.to_numpy(object, copy=True)
    values[(column.isna() | column.isin([np.inf, -np.inf])).to_numpy()] = None
    return values.tolist()


def build_file_response(write: Callable[[Path], object], file_name: str) -> Response:
    """Return a download of the file that `write` creates. A temporary file keeps memory use constant."""
    # A header cannot hold a control character, or a byte of a file name that is not valid UTF-8.
    file_name = "".join(character if character.isprintable() else "_" for character in file_name)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        path = Path(directory, f"download{Path(file_name).suffix}")
        write(path)
        return send_file(path, as_attachment=True, download_name=file_name, etag=False, conditional=False)


def build_csv_response(frame: pd.DataFrame, name: str) -> Response:
    return build_file_response(lambda path: to_csv(frame, path), f"{name.removesuffix('.csv')}.csv")
