"""A self-contained HTML report of a dataset's layers."""

from cellplasticity.report.page import write_report

__all__ = ["write_report"]
