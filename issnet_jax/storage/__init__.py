"""Every file format that users keep, with its version and migrations."""
