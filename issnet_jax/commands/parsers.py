"""The argument parsers. They import no third-party library, so that `--help` is immediate."""

import argparse
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

import issnet_jax
from issnet_jax.base.errors import UserError, suggest_name
from issnet_jax.configs import list_named_configs
from issnet_jax.storage.workdir import STAGES

_OVERRIDES_HELP = "Set any config field with --config.FIELD=VALUE, such as --config.data.root=DIR."


class _Parser(argparse.ArgumentParser):
    """Raises a UserError for invalid arguments, instead of exiting."""

    def __init__(self, command: str, description: str | None, epilog: str | None = None) -> None:
        super().__init__(f"issnet {command}".strip(), None, description, epilog, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See {self.prog} --help.")


def _parse_local_path(text: str) -> Path:
    if "://" in text:
        raise argparse.ArgumentTypeError(f"must be a local path, not {text}")
    return Path(text).expanduser()  # a shell does not expand the ~ of --flag=~/x


def _parse_location(text: str) -> str | Path:
    from issnet_jax.base.buckets import is_url  # it imports NumPy, which `--help` does not need

    if "://" in text and not is_url(text):
        raise argparse.ArgumentTypeError(f"must be a local path or gs://BUCKET/PATH, not {text}")
    return text.rstrip("/") if is_url(text) else _parse_local_path(text)


def _parse_address(text: str) -> str:
    if not re.fullmatch(r"[^/\s]+:\d{1,5}", text) or int(text.rpartition(":")[2]) > 65535:
        raise argparse.ArgumentTypeError(f"must be HOST:PORT, not {text}")
    return text


def _parse_assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"must be NAME=VALUE, not {text}")
    return name, value


def _parse_gibibytes(text: str) -> float:
    if not re.fullmatch(r"\d+(\.\d+)?", text):
        raise argparse.ArgumentTypeError(f"must be a number of GiB, not {text}")
    return float(text)


def _build_path_parser(*suffixes: str) -> Callable[[str], Path]:
    """Returns an argparse type for a local path that ends in one of `suffixes`."""

    def parse_path(text: str) -> Path:
        if Path(text).suffix.lower() not in suffixes:
            raise argparse.ArgumentTypeError(f"{text} must end in {' or '.join(suffixes)}")
        return _parse_local_path(text)

    return parse_path


_parse_html_path = _build_path_parser(".html", ".htm")


def _add_config_arguments(parser: _Parser) -> None:
    config_names = ", ".join(list_named_configs())
    add = parser.add_argument
    add("--config", required=True, help=f"a named config ({config_names}), or a config file")
    add(
        "--workdir",
        type=_parse_location,
        help="the output directory or gs:// URL (default: runs/NAME)",
    )


def _build_run_parser() -> _Parser:
    epilog = (
        f"{_OVERRIDES_HELP} For an example that needs no data: issnet --config=demo. "
        f"Other commands: {', '.join(_PARSER_BUILDERS)}; see issnet COMMAND --help."
    )
    parser = _Parser("", issnet_jax.__doc__, epilog)
    _add_config_arguments(parser)
    parser.add_argument("--restart", choices=STAGES, help="discard this stage and all later ones")
    parser.add_argument("--version", action="version", version=issnet_jax.__version__)

    group = parser.add_argument_group("printing without running")
    add = group.add_mutually_exclusive_group().add_argument
    add("--print-config", action="store_true", help="print every config field as JSON")
    add("--dry-run", action="store_true", help="check the inputs, and print what would run")
    add("--jobs", action="store_true", help="list the jobs of a study")

    add = parser.add_argument_group("studies").add_argument
    add("--job", type=int, metavar="I", help="run only job I, after its unfinished dependencies")

    add = parser.add_argument_group("multi-host runs (start the command on each host)").add_argument
    add(
        "--distributed",
        nargs="?",
        const="auto",
        choices=("auto", "slurm"),
        help="detect the other hosts of a TPU pod or a Slurm job",
    )
    add(
        "--coordinator",
        type=_parse_address,
        metavar="HOST:PORT",
        help="the address of process 0, instead of --distributed",
    )
    add("--processes", type=int, metavar="N", help="with --coordinator: the number of processes")
    add("--process", type=int, metavar="I", help="with --coordinator: this process's index, from 0")
    return parser


def _build_prepare_parser() -> _Parser:
    description = "Checks a run's data, builds its caches and downloads its weights."
    parser = _Parser("prepare", description, _OVERRIDES_HELP)
    _add_config_arguments(parser)
    return parser


def _build_estimate_parser() -> _Parser:
    description = "Lists a run's data, and prints the disk space and memory that each host needs."
    parser = _Parser("estimate", description, _OVERRIDES_HELP)
    _add_config_arguments(parser)
    add = parser.add_argument
    add("--job", type=int, metavar="I", help="estimate only job I of a study, and its dependencies")
    for resource in ("disk", "memory"):
        add(
            f"--available-{resource}",
            type=_parse_gibibytes,
            default=math.inf,
            metavar="GIB",
            help=f"fail if a host needs more {resource} than this many GiB",
        )
    return parser


def _build_inspect_parser() -> _Parser:
    description = "Prints a dataset's classes, image counts, skipped files and copies."
    parser = _Parser("inspect", description)
    add = parser.add_argument
    add("dataset", help="a directory, a CSV file, a catalog name, NAME=PATH or tfds:NAME")
    add("--json", action="store_true", help="print JSON, which lists every skipped file")
    add(
        "--sheet",
        type=_parse_html_path,
        metavar="PAGE.html",
        help="write a contact sheet with sample images of each class",
    )
    add("--quick", action="store_true", help="list the files without reading them")
    add(
        "--root", "--config.data.root", type=_parse_location, help="the directory of named datasets"
    )
    return parser


def _build_classify_parser() -> _Parser:
    parser = _Parser("classify", "Classifies images, given a few labeled examples of each class.")
    add = parser.add_argument
    add(
        "support",
        help="the examples: a directory with one subdirectory per class, or a CSV file with the "
        "columns path and label; or a saved classifier",
    )
    add(
        "images",
        type=_parse_local_path,
        nargs="+",
        help="the image files or directories to classify",
    )
    add(
        "--model",
        help="dinov2-small (the default), resnet18, resnet50, a workdir, a saved classifier or a "
        "file of weights",
    )
    add("--method", help="best (the default), linear, prototypes, finetune, or an extension's name")
    add(
        "--option",
        type=_parse_assignment,
        action="append",
        metavar="NAME=VALUE",
        help="set an option of the method; may be repeated",
    )
    add(
        "--image-size",
        type=int,
        help="the input size in pixels of a pretrained backbone or a weights file (default: 224)",
    )
    add("--folds", type=int, help="the number of cross-validation folds, or 0 (default: 5)")
    add("--seed", type=int, help="the random seed of the folds and of fine-tuning (default: 0)")
    add(
        "--transductive",
        action="store_true",
        help="classify the images jointly, so that each prediction depends on the other images",
    )
    add(
        "--out",
        type=_build_path_parser(".csv", ".txt"),
        default=Path("predictions.csv"),
        help="the CSV file to write (default: predictions.csv)",
    )
    add(
        "--save",
        type=_parse_local_path,
        metavar="DIR",
        help="save the classifier, for later use as SUPPORT",
    )
    add(
        "--sort-into",
        type=_parse_local_path,
        metavar="DIR",
        help="copy the images into class directories",
    )
    add(
        "--sheet",
        type=_parse_html_path,
        metavar="PAGE.html",
        help="write a contact sheet of each class's least confident images",
    )
    return parser


def _build_stylize_parser() -> _Parser:
    description = "Renders content images in the styles of other images, with a trained teacher."
    parser = _Parser("stylize", description)
    add = parser.add_argument
    add("content", type=_parse_local_path, help="a content image, or a directory of them")
    add("style", type=_parse_local_path, help="a style image, or a directory of them")
    add(
        "--model",
        type=_parse_location,
        required=True,
        metavar="WORKDIR",
        help="a workdir with a finished teacher stage",
    )
    add(
        "--out",
        type=_build_path_parser(".png", ".jpg"),
        default=Path("grid.png"),
        help="the .png or .jpg file to write (default: grid.png)",
    )
    add("--image-size", type=int, help="in pixels, a multiple of 4 (default: the training size)")
    return parser


def _build_report_parser() -> _Parser:
    parser = _Parser("report", "Compares the results of finished or unfinished runs.")
    add = parser.add_argument
    add(
        "workdirs",
        type=_parse_location,
        nargs="+",
        metavar="WORKDIR",
        help="a workdir, or a directory that contains workdirs",
    )
    add(
        "--out",
        type=_build_path_parser(".html", ".htm", ".md", ".csv", ".tex"),
        action="append",
        help="a .html page, or .md, .csv or .tex tables; may be repeated (default: report.html)",
    )
    add("--against", metavar="MODEL", help="the baseline of differences (default: the first model)")
    add(
        "--chosen-on",
        type=lambda text: [name.strip() for name in text.split(",")],
        metavar="TARGET,...",
        help="the targets that hyperparameters were tuned on (default: colorectal and fish)",
    )
    return parser


def _build_cache_parser() -> _Parser:
    parser = _Parser("cache", "Prints the disk usage of the cache directory, $ISSNET_CACHE.")
    parser.add_argument("--prune", action="store_true", help="delete stale and unused entries")
    return parser


_PARSER_BUILDERS = {
    "classify": _build_classify_parser,
    "stylize": _build_stylize_parser,
    "report": _build_report_parser,
    "inspect": _build_inspect_parser,
    "prepare": _build_prepare_parser,
    "estimate": _build_estimate_parser,
    "cache": _build_cache_parser,
}


def parse_arguments(argv: Sequence[str]) -> tuple[str, argparse.Namespace]:
    """Returns the name of the command in `argv`, which is "run" by default, and its arguments.

    For a command that takes a config, the attribute `overrides` lists the unrecognized arguments.
    """
    command, build_parser = "run", _build_run_parser
    if argv and not argv[0].startswith("-"):
        command, *argv = argv
        if command not in _PARSER_BUILDERS:
            raise UserError(f"Unknown command {command}. {suggest_name(command, _PARSER_BUILDERS)}")
        build_parser = _PARSER_BUILDERS[command]
    if command not in ("run", "prepare", "estimate"):
        return command, build_parser().parse_intermixed_args(argv)
    arguments, overrides = build_parser().parse_known_args(argv)
    arguments.overrides = overrides
    return command, arguments
