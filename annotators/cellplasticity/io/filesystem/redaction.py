"""Removal of directory names from HTTP responses and reports, which may reveal only file names."""

import re
from typing import Any

_ROOT = r"(?:(?:s3|gs|file)://+|~?/|[A-Za-z]:\\|\\\\)"
# A directory name may contain spaces. A file extension followed by a space or punctuation ends the path.
_DIRECTORY = r"""(?:(?!\s)(?:(?!\.[A-Za-z]\w*[\s,;:)])[^/\\'"\n])+[/\\])"""
# Within a sentence, a single directory matches only before a file name, so a label such as "T /NK/ILC" is unchanged.
_DIRECTORY_PREFIX = re.compile(
    rf"""(?<![^'"]){_ROOT}{_DIRECTORY}+|(?<=[\s(=]){_ROOT}(?:{_DIRECTORY}{{2,}}|{_DIRECTORY}(?=[^/\\,;:\n]+\.\w))"""
)


def redact_paths(value: Any) -> Any:
    """Reduce each absolute path in a string or JSON value to its last component."""
    if isinstance(value, str):
        return _DIRECTORY_PREFIX.sub("", value)
    if isinstance(value, dict):
        return {key: redact_paths(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact_paths(item) for item in value]
    return value
