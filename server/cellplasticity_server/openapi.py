"""The OpenAPI document, generated from the routes and their request models."""

import inspect
import re
from importlib.metadata import version
from typing import Any

from flask import Flask
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from cellplasticity_server.jobs import JobAccepted, JobState
from cellplasticity_server.settings import API_PREFIX, MAX_BODY_BYTES

_PATH_VARIABLE = re.compile(r"<(?:\w+:)?(\w+)>")


class ErrorResponse(BaseModel):
    error: str
    code: str


def _build_operation(rule: str, method: str, view: Any, references: dict[Any, Any]) -> dict[str, Any]:
    def build_json_content(model: type[BaseModel]) -> dict[str, Any]:
        return {"content": {"application/json": {"schema": references[model, "validation"]}}}

    model = getattr(view, "request_model", None)
    response_model = getattr(view, "response_model", None)
    status, description = ("202", "A job has started.") if response_model is JobAccepted else ("200", "Done.")
    operation: dict[str, Any] = {
        "operationId": re.sub(r"\W+", "_", f"{method} {rule}").strip("_"),
        "summary": (inspect.getdoc(view) or "").partition("\n")[0],
        "parameters": [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
            for name in _PATH_VARIABLE.findall(rule)
        ],
        "responses": {
            status: {"description": description, **(build_json_content(response_model) if response_model else {})},
            "4XX": {"description": "Refused, with the cause.", **build_json_content(ErrorResponse)},
        },
    }
    if model and method == "post":
        operation["requestBody"] = build_json_content(model)
    elif model:
        schema = model.model_json_schema()
        operation["parameters"] += [
            {"name": name, "in": "query", "required": name in schema.get("required", ()), "schema": field}
            for name, field in schema["properties"].items()
        ]
    return operation


def build_openapi_document(app: Flask) -> dict[str, Any]:
    routes: list[tuple[str, str, Any]] = [
        (rule.rule.removeprefix(API_PREFIX), method.lower(), app.view_functions[rule.endpoint])
        for rule in app.url_map.iter_rules()
        if rule.rule.startswith(API_PREFIX) and not rule.endpoint.endswith(".static")
        for method in sorted({"GET", "POST"} & (rule.methods or set()))
    ]
    body_models = [
        view.request_model for _, method, view in routes if method == "post" and getattr(view, "request_model", None)
    ]
    models: list[type[BaseModel]] = [ErrorResponse, JobAccepted, JobState, *body_models]
    references, schemas = models_json_schema(
        [(model, "validation") for model in models],
        ref_template="#/components/schemas/{model}",
    )
    paths: dict[str, dict[str, Any]] = {}
    for path, method, view in routes:
        openapi_path = _PATH_VARIABLE.sub(r"{\1}", path)
        paths.setdefault(openapi_path, {})[method] = _build_operation(path, method, view, references)
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "cellplasticity",
            "version": version("cellplasticity"),
            "description": f"Bodies are JSON, of up to {MAX_BODY_BYTES // 2**20} MB. Files are named resources.",
        },
        # Relative to this document, so that it resolves under any gateway prefix.
        "servers": [{"url": "."}],
        "paths": paths,
        "components": {"schemas": schemas["$defs"]},
    }
