"""Manifests: YAML files that list the annotators to run when a dataset is opened, and named resource files."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args, override

import yaml
from pydantic.json_schema import GenerateJsonSchema

from cellplasticity.contract.hooks import DefaultName
from cellplasticity.engine.manifest_files import MANIFEST_FILE_NAME, find_directory_manifest, find_yaml_file
from cellplasticity.engine.portal_datasets import PortalDatasets
from cellplasticity.engine.registry import load_annotators
from cellplasticity.errors import InputError, find_close_matches, format_names
from cellplasticity.io.filesystem.locations import Location
from cellplasticity.io.readers.text import read_lines
from cellplasticity.parameters import ResourceKind, find_resource_fields, validate_parameters

MAX_CHARACTERS = 1_000_000
Values = dict[str, Any]


@dataclass(frozen=True)
class Manifest:
    """The merged and validated content of manifest files."""

    # Parameters by annotator and layer name. The name is None for the annotator's default layer.
    runs: dict[tuple[str, str | None], Values] = field(default_factory=dict)
    # Paths by kind and name.
    resources: dict[tuple[str, str], Path] = field(default_factory=dict)
    # Set by a portal's viewer. No manifest file can set it.
    portal_datasets: PortalDatasets = field(default_factory=PortalDatasets)

    @classmethod
    def from_dataset(
        cls, dataset: str | os.PathLike[str], explicit_path: str | os.PathLike[str] | None = None
    ) -> Manifest:
        """Load `explicit_path`, or else the directory's manifest, and override it with the dataset's own manifest."""
        location = Location.from_address(dataset)
        dataset_manifests = [] if location.is_remote else [Path(location.address).with_suffix(f".{MANIFEST_FILE_NAME}")]
        directory_manifests: list[Path | None]
        if explicit_path:
            directory_manifests = [Path(explicit_path)]
        else:
            directory_manifests = [find_directory_manifest(path.parent) for path in dataset_manifests]
        manifest = cls()
        for path in filter(None, [*directory_manifests, *map(find_yaml_file, dataset_manifests)]):
            manifest = manifest.merge_overrides(cls.from_file(path))
        return manifest

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Manifest:
        path = Path(path).absolute()
        document, manifest = _parse_yaml(path), cls()
        try:
            for section, content in _to_mapping(document, "It").items():
                if section == "resources":
                    manifest._add_resources(content, path.parent)
                else:
                    for values in content if isinstance(content, list) else [content]:
                        manifest._add_run(section, values, path.parent)
        except InputError as error:
            # The f-string drops references, so that every host shows the manifest's own spelling of a parameter.
            raise InputError(f"The manifest {path.name!r}: {error}") from None
        return manifest

    def merge_overrides(self, overrides: Manifest) -> Manifest:
        """Return a manifest in which the parameters and resources of `overrides` take precedence."""
        runs = {key: self.runs.get(key, {}) | overrides.runs.get(key, {}) for key in self.runs | overrides.runs}
        return Manifest(runs, self.resources | overrides.resources, self.portal_datasets)

    def get_defaults(self, annotator: str) -> Values:
        """Return the parameters of the annotator's default layer."""
        return self.runs.get((annotator, None), {})

    def _add_run(self, section: str, content: Any, directory: Path) -> None:
        if section not in load_annotators():
            if close_matches := find_close_matches(section, [*load_annotators(), "resources"], max_matches=1):
                hint = f"Did you mean {close_matches[0]!r}?"
            else:
                hint = f"Sections are 'resources', {format_names(load_annotators(), 40)}."
            raise InputError(f"{section!r} is not an annotator. {hint}")
        annotator = load_annotators()[section]
        values = {key: _parse_null(value) for key, value in _to_mapping(content, f"The section {section!r}").items()}
        for key, kind in find_resource_fields(annotator.parameters).items():
            if isinstance(name := values.get(key), str) and (path := _resolve_path(name, directory)).exists():
                values[key] = self.resources[kind, path.name] = path
        explicit_values = {key: value for key, value in values.items() if value is not None}
        parameters = validate_parameters(annotator.parameters, explicit_values, section)
        name = parameters.name or (naming.build(parameters) if (naming := annotator.find_hook(DefaultName)) else None)
        if self.runs.setdefault((section, name), values) is not values:
            raise InputError(f"Two runs of {section!r} would make the same layer. Give each its own name.")

    def _add_resources(self, content: Any, directory: Path) -> None:
        for kind, files in _to_mapping(content, "The section 'resources'").items():
            if kind not in get_args(ResourceKind):
                raise InputError(
                    f"{kind!r} is not a kind of resource. The kinds are {format_names(get_args(ResourceKind))}."
                )
            if not isinstance(files, dict) or not all(isinstance(file, str) for file in files.values()):
                raise InputError(f"Under {kind!r}, write one `name: path` on each line.")
            for name, file in files.items():
                if (path := _resolve_path(file, directory)).exists():
                    self.resources[kind, name] = path
                else:
                    raise InputError(f"The resource {name!r} is {path.name!r}, and there is no such file.")


class _TextLoader(yaml.BaseLoader):
    """Loads all scalars as strings and rejects duplicate keys. YAML's default would turn `control: no` into False."""

    @override
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen_keys = set()
        for key, _ in node.value:
            if (normalized_key := _normalize_key(str(key.value))) in seen_keys:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
            seen_keys.add(normalized_key)
        return super().construct_mapping(node, deep)


def _parse_yaml(path: Path) -> Any:
    """Parse the file, accepting the tabs and typographic quotes that word processors insert."""
    lines = (line.rstrip().expandtabs(4) for line in read_lines(path, "manifest"))
    text = re.sub("[‘’]", "'", re.sub("[“”]", '"', "\n".join(lines)))
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"The manifest {path.name!r} is over the limit of {MAX_CHARACTERS:,} characters.")
    try:
        return yaml.load(text, _TextLoader)
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None) or "it is not YAML"
        raise InputError(f"The manifest {path.name!r}{f', line {mark.line + 1}' if mark else ''}: {problem}.") from None


def _to_mapping(content: Any, subject: str) -> Values:
    """Return `content` with normalised keys. Null and true give an empty mapping. `subject` names it in errors."""
    if _parse_null(content) is None or content in ("true", "True", "yes"):
        return {}
    if not isinstance(content, dict):
        raise InputError(f"{subject} should hold lines of `name: value`, and holds {content!r:.60}.")
    return {_normalize_key(key): value for key, value in content.items()}


def _normalize_key(text: str) -> str:
    return re.sub(r"[\s-]+", "_", text.strip().lower())


def _parse_null(value: Any) -> Any:
    return None if value in ("", "~", "null") else value


def _resolve_path(file: str, directory: Path) -> Path:
    return directory / Path(file.replace("\\", "/")).expanduser()


class _CompactSchemaGenerator(GenerateJsonSchema):
    """Omits field titles and null types. A manifest unsets a parameter by omitting it."""

    @override
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    @override
    def nullable_schema(self, schema: Any) -> Values:
        return self.generate_inner(schema["schema"])


def build_manifest_schema() -> Values:
    """Return the JSON Schema of a manifest, for validation in editors."""
    definitions = {
        name: annotator.parameters.model_json_schema(schema_generator=_CompactSchemaGenerator)
        for name, annotator in load_annotators().items()
    }
    runs = {name: {"$ref": f"#/$defs/{name}"} for name in definitions}
    sections = {name: {"anyOf": [run, {"type": "array", "items": run}, {"type": "null"}]} for name, run in runs.items()}
    files = {"type": "object", "additionalProperties": {"type": "string"}}
    resources = {
        "type": "object",
        "properties": dict.fromkeys(get_args(ResourceKind), files),
        "additionalProperties": False,
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "cellplasticity manifest",
        "type": "object",
        "properties": {"resources": resources, **sections},
        "additionalProperties": False,
        "$defs": definitions,
    }
