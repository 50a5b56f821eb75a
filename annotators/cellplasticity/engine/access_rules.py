"""A portal's access rules: a YAML file of `path: groups` lines, for its directories and datasets."""

import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Self

import yaml

from cellplasticity.engine.collection import is_safe_relative_name
from cellplasticity.errors import InputError

# The group of all users who have signed in.
EVERYONE = "everyone"
_EXAMPLE = "Write one rule on each line, such as `lab-a: [lab-a, facility]` or `/: everyone`."


@dataclass(frozen=True)
class AccessRule:
    path: str  # relative to the portal's root, which is ""
    groups: frozenset[str]
    line_number: int

    def has_member(self, groups: frozenset[str]) -> bool:
        return EVERYONE in self.groups or not self.groups.isdisjoint(groups)


@dataclass(frozen=True)
class AccessRules:
    """One version of the rules file. The nearest rule decides, and a dataset without one is denied."""

    rules_by_key: Mapping[str, AccessRule] = field(default_factory=dict)
    # For each rule whose path does not exist, the nearest directory that does. The rule's target may have been
    # renamed or misspelled, so the rule also restricts that directory.
    dangling_rules: Mapping[AccessRule, str] = field(default_factory=dict)
    # Why the file could not be used. There are then no rules.
    error: str | None = None

    @classmethod
    def from_file(cls, path: Path, has_path: Callable[[str], bool]) -> Self:
        """Read the rules. `has_path` tells whether the portal has a directory or dataset of that relative name."""
        try:
            rules = _parse_rules(path.read_bytes())
            dangling_rules = {
                rule: next(filter(has_path, _list_prefixes(rule.path)), "")
                for rule in rules.values()
                if not has_path(rule.path)
            }
        except OSError as error:
            return cls(error=f"The access rules {path.name!r} cannot be read: {error.strerror}.")
        except InputError as error:
            return cls(error=f"The access rules {path.name!r}: {error}")
        return cls(rules, dangling_rules)

    def find_rule(self, name: str) -> AccessRule | None:
        """Return the rule of the dataset `name`, or else of its nearest directory that has one."""
        return next(filter(None, map(self.rules_by_key.get, _list_prefixes(_to_key(name)))), None)

    def is_granted(self, name: str, groups: frozenset[str]) -> bool:
        """Return whether a member of `groups` may read the dataset `name`."""
        rule, prefixes = self.find_rule(name), _list_prefixes(name)
        # Another spelling of a rule's path may be the same directory or another one, depending on the file system.
        if rule is None or rule.path not in prefixes:
            return False
        return rule.has_member(groups) and all(
            dangling_rule.has_member(groups)
            for dangling_rule, directory in self.dangling_rules.items()
            if directory in prefixes and len(directory) >= len(rule.path)
        )

    def list_problems(self) -> list[str]:
        """Return messages for the administrator."""
        if self.error:
            return [f"{self.error} Until it is corrected, only administrators can read any dataset."]
        return [
            f"Line {rule.line_number} of the access rules names {rule.path!r}, which does not exist. Until it is "
            f"corrected or removed, it also restricts {directory or '/'!r}."
            for rule, directory in self.dangling_rules.items()
        ]


def _list_prefixes(name: str) -> list[str]:
    """Return `name` and its parent directories, nearest first, ending with the root ""."""
    parts = name.split("/")
    return ["/".join(parts[:length]) for length in range(len(parts), -1, -1)]


def _to_key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


@lru_cache(maxsize=4)
def _parse_rules(content: bytes) -> dict[str, AccessRule]:
    """Parse YAML nodes, which have line numbers, retain duplicate keys and leave a group named `no` as text."""
    try:
        document = yaml.compose(content, yaml.BaseLoader)
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None) or "it is not YAML text"
        raise InputError(f"{f'line {mark.line + 1}: ' if mark else ''}{problem}. {_EXAMPLE}") from None
    if not isinstance(document, yaml.MappingNode):
        raise InputError(f"it has no rules. {_EXAMPLE}")
    rules: dict[str, AccessRule] = {}
    for path_node, groups_node in document.value:
        rule = _parse_rule(path_node, groups_node)
        if (first_rule := rules.setdefault(_to_key(rule.path), rule)) is not rule:
            raise InputError(f"lines {first_rule.line_number} and {rule.line_number} both name {rule.path or '/'!r}.")
    return rules


def _parse_rule(path_node: yaml.Node, groups_node: yaml.Node) -> AccessRule:
    line_number = path_node.start_mark.line + 1
    group_nodes = groups_node.value if isinstance(groups_node, yaml.SequenceNode) else [groups_node]
    if not all(isinstance(node, yaml.ScalarNode) and node.value.strip() for node in (path_node, *group_nodes)):
        raise InputError(f"line {line_number} is not a path with a list of groups. {_EXAMPLE}")
    path = path_node.value.strip("/")
    if path and (not is_safe_relative_name(path) or "*" in path):
        raise InputError(
            f"line {line_number}: {path_node.value!r} must be a path below the portal's folder, without '..' or '*'."
        )
    return AccessRule(path, parse_groups(",".join(node.value for node in group_nodes)), line_number)


def parse_groups(text: str) -> frozenset[str]:
    """Return the group names in a comma-separated list."""
    return frozenset(filter(None, map(str.strip, text.split(","))))
