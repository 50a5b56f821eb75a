"""Rules for cells on which curators disagree. This is separate from `merging` so that `--help` needs no pandas."""

from typing import Literal

MergeRule = Literal["refuse", "majority", "first", "original", "unknown"]
