"""Each file here adds a few-shot method, a student loss, a variant of the study, or all three.

A file is found by its name, and nothing else needs to change: see docs/extending.md.
"""
