"""Processes, devices and threads."""
