"""Our side of `benchmarks.speed.compare`: what the `issnet` command runs, with empty caches."""
