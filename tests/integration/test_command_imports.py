"""Commands that need no model start without importing the slow libraries."""

import subprocess
import sys

HELP_PROGRAM = """
import contextlib, sys
initial_modules = set(sys.modules)
from issnet_jax.main import main
for command in ("", "classify", "stylize", "report", "inspect", "prepare", "estimate", "cache"):
    with contextlib.suppress(SystemExit):
        main([*command.split(), "--help"])
packages = {name.partition(".")[0] for name in sys.modules.keys() - initial_modules}
print(sorted(packages - sys.stdlib_module_names))
"""
IMPORT_PROGRAM = """
import sys
from issnet_jax.commands import cache, inspect, output, report
print("jax" in sys.modules)
"""


def run_program(program):
    return subprocess.check_output([sys.executable, "-c", program], text=True, timeout=120)


def test_help_every_command_imports_no_third_party_library():
    output = run_program(HELP_PROGRAM)
    assert output.count("usage: issnet") == 8
    assert output.splitlines()[-1] == "['issnet_jax']"


def test_inspect_report_and_cache_do_not_import_jax():
    assert run_program(IMPORT_PROGRAM) == "False\n"
