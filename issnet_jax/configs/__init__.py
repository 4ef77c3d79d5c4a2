"""The configs that `--config=NAME` selects. Each sets only what differs from the paper's values."""

from pathlib import Path


def list_named_configs() -> dict[str, Path]:
    """Returns the file of each shipped config, by its name."""
    return {file.stem: file for file in sorted(Path(__file__).parent.glob("[!_]*.py"))}


def split_config_name(name: str) -> tuple[Path, str | None]:
    """Returns the file and the variant of `name`, which is NAME_OR_FILE[:VARIANT]."""
    name, *variant = [name] if Path(name).expanduser().is_file() else name.rsplit(":", 1)
    return list_named_configs().get(name, Path(name).expanduser()), next(iter(variant), None)
