"""Backbone architectures. Each file defines one `Architecture`, as `ARCHITECTURE`."""
