"""Cell type classifiers, and the cross-fitted, calibrated model that wraps them."""
