"""The subcommands of `issnet`: argument parsing and printing only."""
