"""`issnet prepare`: performs the steps of a run that need a network or only read the data."""

import argparse
import contextlib
from pathlib import Path

from issnet_jax.base.buckets import is_url
from issnet_jax.base.files import get_cache_directory
from issnet_jax.commands.flags import load_config_and_workdir
from issnet_jax.config.validation import validate_config
from issnet_jax.stages import pipeline
from issnet_jax.stages.jobs import build_variant_configs, get_job_location
from issnet_jax.stages.run import Run
from issnet_jax.storage.workdir_lock import lock_workdir


def run_command(arguments: argparse.Namespace) -> None:
    """Checks the data, fills the caches and fetches the weights of the run in `arguments`."""
    config, location = load_config_and_workdir(arguments)
    validate_config(config)
    runs = [(config, location)]
    if "study" in config:
        seed = config.study.seeds[0]
        runs = [
            (variant, get_job_location(location, seed, variant.name))
            for variant in build_variant_configs(config, seed)
        ]
    for config, location in runs:
        is_remote = is_url(location)
        context = lock_workdir(location) if is_remote else contextlib.nullcontext(Path(location))
        with context as workdir:
            pipeline.prepare_run(Run(config, workdir))
    print(
        f"Ready. The weights are available, and the images are cached in {get_cache_directory()}."
    )
