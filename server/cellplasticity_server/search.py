"""Substring search for autocompletion."""

import re
from collections.abc import Sequence

from pydantic import Field

from cellplasticity_server.serialization import RequestModel


class SearchQuery(RequestModel):
    search: str = Field("", max_length=200, description="Words that the name must contain, in any letter case.")
    limit: int = Field(30, ge=1, le=100_000)


def find_best_matches(query: SearchQuery, names: Sequence[str]) -> list[int]:
    """Return the indices of matching `names`: prefix matches first, then shorter names."""
    text = query.search.strip().casefold()
    if not text:
        return list(range(len(names))[: query.limit])
    terms = re.split(r"[\s_]+", text)
    matches = [
        (index, name) for index, name in enumerate(map(str.casefold, names)) if all(term in name for term in terms)
    ]
    matches.sort(key=lambda match: (not match[1].startswith(text), len(match[1]), match[1]))
    return [index for index, _ in matches[: query.limit]]
