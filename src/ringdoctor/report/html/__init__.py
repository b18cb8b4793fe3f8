"""The report as one self-contained page."""

from ringdoctor.report.html.page import render

__all__ = ["render"]
