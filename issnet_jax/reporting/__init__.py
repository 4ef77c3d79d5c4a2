"""Reads results, and renders them as tables, charts and HTML pages."""
