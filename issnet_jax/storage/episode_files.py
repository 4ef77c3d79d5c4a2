"""episodes.json: the files of each episode, so that other runs and programs can replay it."""

from pathlib import Path
from typing import Any

from issnet_jax.base.errors import UserError
from issnet_jax.base.files import read_json, write_json
from issnet_jax.data.episodes import Episode, Task
from issnet_jax.storage.migrations import EPISODE_FORMAT, VERSION_KEY
from issnet_jax.storage.records import find_schema_violation


def write_episodes(path: Path, tasks: dict[Task, list[Episode]]) -> None:
    """Writes the episodes of all `tasks` to `path`, as one JSON list."""
    records = [
        {"target": task.target, **vars(episode), VERSION_KEY: EPISODE_FORMAT.version}
        for task, episodes in tasks.items()
        for episode in episodes
    ]
    write_json(path, records)


def read_episodes(path: Path) -> dict[Task, list[Episode]]:
    """Returns the episodes in `path`, by task.

    The file holds a list of {target, support, query}; other keys are ignored.

    Raises:
        UserError: The file or one of its episodes is malformed.
    """
    records = read_json(path)
    if not isinstance(records, list) or not records:
        raise UserError(f"{path} must hold a list of episodes.")
    tasks: dict[Task, list[Episode]] = {}
    for number, record in enumerate(records, 1):
        violation = _find_episode_violation(record)
        if violation:
            raise UserError(f"{path}: episode {number} {violation}.")
        # Other programs write these files without a version.
        record = EPISODE_FORMAT.upgrade_record({VERSION_KEY: 1, **record}, path)
        episode = Episode(record["support"], record["query"])
        task = Task(record["target"], len(episode.support), len(episode.support[0]))
        task_episodes = tasks.setdefault(task, [])
        if task_episodes and len(task_episodes[0].files) != len(episode.files):
            raise UserError(
                f"{path}: episode {number} has more or fewer queries than other {task} ones."
            )
        task_episodes.append(episode)
    return tasks


def _find_episode_violation(record: Any) -> str | None:
    """Returns a clause that describes how `record` is malformed, or None if it is valid."""
    if not isinstance(record, dict) or not isinstance(record.get("target"), str):
        return "names no `target`"
    for key in ("support", "query"):
        if find_schema_violation(record.get(key), list[list[str]]) or not any(record[key]):
            return f"needs `{key}`, a list of paths for each class"
    if len(record["support"]) != len(record["query"]):
        return "has different numbers of classes in `support` and `query`"
    if len({len(files) for files in record["support"]}) > 1:
        return "has different numbers of shots in its classes"
    return None
