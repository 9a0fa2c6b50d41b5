"""Tells the author of a server or a proxy what is wrong with a response."""

from pipeline.lint.findings import Finding
from pipeline.lint.linter import lint

__all__ = ["Finding", "lint"]
