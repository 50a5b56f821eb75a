"""TOSICA (Chen et al. 2023): a transformer whose tokens are gene sets. Requires the torch extra."""

from cellplasticity.numerics.torch_runtime import require_torch

# Every way to train, load or apply a TOSICA model imports this package first.
require_torch("TOSICA")

from cellplasticity.models.tosica.classifier import TosicaClassifier  # noqa: E402

__all__ = ["TosicaClassifier"]
