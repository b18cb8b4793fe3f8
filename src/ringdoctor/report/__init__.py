"""The report and its renderings. Renderers decide nothing."""
