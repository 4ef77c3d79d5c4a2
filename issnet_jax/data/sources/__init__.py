"""Resolution of a user's dataset specification to a `Dataset`."""
