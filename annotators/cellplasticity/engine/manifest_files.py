"""The lookup of manifest files."""

from pathlib import Path

MANIFEST_FILE_NAME = "cellplasticity.yaml"


def find_directory_manifest(directory: Path) -> Path | None:
    return find_yaml_file(directory / MANIFEST_FILE_NAME)


def find_yaml_file(path: Path) -> Path | None:
    return next((candidate for candidate in (path, path.with_suffix(".yml")) if candidate.is_file()), None)
