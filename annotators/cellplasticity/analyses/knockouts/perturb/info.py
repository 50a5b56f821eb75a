"""The `info` of a perturb layer."""

from typing import Literal, NotRequired

from cellplasticity.plasticity.info import RescoredInfo


class PerturbInfo(RescoredInfo):
    # A short description of the perturbed genes or the signature, for titles.
    targets: str
    # The sentence that accompanies every result. Older layers lack it.
    what_changed: NotRequired[str]
    # The factor applied to the counts; None for a signature.
    scale: float | None
    # The number of targeted cells, and of those whose counts changed.
    n_cells: int
    n_changed: int
    # The state of the test against random gene sets. A preliminary layer has "pending".
    controls: Literal["none", "pending", "done"]
    # The requested genes, by their status in the `genes` table.
    found: list[str]
    missing: list[str]
    unread: list[str]
    not_expressed: list[str]
