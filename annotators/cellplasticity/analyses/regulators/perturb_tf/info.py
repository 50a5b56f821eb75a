"""The `info` of a perturb_tf layer."""

from typing import Literal, NotRequired, TypedDict

from cellplasticity.plasticity.info import RescoredInfo


class PerturbTfInfo(TypedDict):
    # The perturbed factors. Empty for a ranking of all factors, which also lacks the optional keys.
    genes: list[str]
    scale: float
    # The distance between grid points along x and y.
    spacing: NotRequired[list[float]]
    # The sentence that accompanies every result.
    what_changed: NotRequired[str]


class ClassifiedPerturbTfInfo(PerturbTfInfo, RescoredInfo):
    """The `info` of a knockout whose cells were also rescored by the baseline's model."""

    targets: str
    controls: Literal["none"]
