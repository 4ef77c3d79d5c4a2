"""The `issnet` command, also run as `python -m issnet_jax.main`."""

import importlib
import os
import sys
import traceback
from collections.abc import Sequence

from issnet_jax.base.errors import UserError, is_transient
from issnet_jax.base.signals import handle_stop_signals
from issnet_jax.commands.parsers import parse_arguments


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command with the arguments `argv`, or else the process's, and returns its status."""
    try:
        name, arguments = parse_arguments(sys.argv[1:] if argv is None else argv)
        # Imported after parsing, so that `--help` waits for no library.
        from issnet_jax.base.logs import log_to_terminal
        from issnet_jax.commands.output import configure_output

        configure_output()
        with handle_stop_signals(), log_to_terminal():
            importlib.import_module(f"issnet_jax.commands.{name}").run_command(arguments)
    except (UserError, OSError) as error:
        print(f"issnet: {error}", file=sys.stderr)
        return os.EX_TEMPFAIL if is_transient(error) else 1  # the launchers retry the first
    except KeyboardInterrupt as interrupt:
        reason = str(interrupt) or "interrupted"
        print(f"issnet: {reason}. The same command resumes from what was saved.", file=sys.stderr)
        return getattr(interrupt, "status", 130)
    return 0


def command() -> None:
    """The console script: runs `main`, and on a failure ends the process immediately."""
    try:
        status = main()
    except Exception:
        traceback.print_exc()
        status = 1
    if status:
        from issnet_jax.runtime.distributed import delay_coordinator_exit

        sys.stdout.flush()
        delay_coordinator_exit()
        # `sys.exit` would wait for the running episodes, and for the run's other processes.
        os._exit(status)


if __name__ == "__main__":
    command()
