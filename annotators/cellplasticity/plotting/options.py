"""Parse and validate figure options, which are passed as strings."""

from collections.abc import Iterable

from cellplasticity.errors import InputError, format_names
from cellplasticity.parameters import split_genes

MAX_NAMES = 36


def resolve_names(option: str, available_names: Iterable[str], noun: str) -> list[str]:
    """Resolve `option` to entries of `available_names`, ignoring case where that is unambiguous.

    `option` is either one name, which may contain commas, or a comma-separated list.
    """
    available_names = list(available_names)

    def resolve_name(name: str) -> str:
        if name in available_names:
            return name
        matches = [candidate for candidate in available_names if candidate.casefold() == name.casefold()]
        if len(matches) != 1:
            raise InputError(f"There is no {noun} {name!r} to draw. There are {format_names(available_names, 30)}.")
        return matches[0]

    names = [option] if option in available_names else parse_comma_separated(option, MAX_NAMES, f"{noun}s") or [option]
    return list(dict.fromkeys(map(resolve_name, names)))


def parse_gene_names(option: str, max_count: int) -> list[str]:
    """Split `option` into at most `max_count` gene names. An empty string gives an empty list."""
    names = split_genes(option)
    validate_item_count(len(names), max_count, "genes")
    return names


def parse_comma_separated(option: str, max_count: int, noun: str) -> list[str]:
    """Split `option` at commas into at most `max_count` non-empty entries, which may contain spaces."""
    entries = [part.strip() for part in option.split(",") if part.strip()]
    validate_item_count(len(entries), max_count, noun)
    return entries


def parse_positive_integer(option: str, name: str, max_value: int = 100) -> int:
    if not (option.isdecimal() and len(option) < 10 and 1 <= int(option) <= max_value):
        raise InputError(f"The option {name} cannot be {option!r:.40}. Give a whole number from 1 to {max_value}.")
    return int(option)


def validate_item_count(count: int, max_count: int, noun: str) -> None:
    if count > max_count:
        raise InputError(f"One figure can show up to {max_count} {noun}, and {count:,} were asked for. Name fewer.")
