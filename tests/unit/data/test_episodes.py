import json
from pathlib import Path

import numpy as np
import pytest

from issnet_jax.base.errors import UserError
from issnet_jax.data.datasets import Dataset, FileStore
from issnet_jax.data.episodes import Task, build_episode_arrays, sample_episodes
from issnet_jax.storage.episode_files import read_episodes, write_episodes

STORE = FileStore(Path("set"), Path("set"))
DATASET = Dataset("set", STORE, {f"{name}/{i}.png": name for name in "abcdef" for i in range(9)})
TASK = Task("set", 3, 2)


@pytest.mark.parametrize("seed", range(5))
def test_sample_episodes_any_shape_has_distinct_classes_and_images(seed):
    n_way, n_shot, n_query = np.random.default_rng(seed).integers([2, 1, 1], [7, 5, 6]).tolist()
    episodes = sample_episodes(DATASET, Task("set", n_way, n_shot), n_query, 20, seed)
    for support, labels, query, query_labels in zip(
        *build_episode_arrays(episodes, DATASET), strict=True
    ):
        assert len({*support, *query}) == n_way * (n_shot + n_query)
        classes = DATASET.labels[support[::n_shot]]
        assert len(set(classes)) == n_way
        assert (DATASET.labels[support] == classes[labels]).all()
        assert (DATASET.labels[query] == classes[query_labels]).all()


def test_sample_episodes_same_seed_is_independent_of_episode_count():
    episodes = sample_episodes(DATASET, TASK, 4, 10, seed=0)
    assert sample_episodes(DATASET, TASK, 4, 3, seed=0) == episodes[:3]
    assert not any(episode in episodes for episode in sample_episodes(DATASET, TASK, 4, 10, seed=1))


def test_read_episodes_written_file_round_trips(tmp_path):
    tasks = {task: sample_episodes(DATASET, task, 4, 3, 0) for task in (TASK, Task("set", 2, 1))}
    write_episodes(tmp_path / "episodes.json", tasks)
    assert read_episodes(tmp_path / "episodes.json") == tasks


def test_sample_episodes_small_dataset_reports_counts():
    with pytest.raises(UserError, match=r"6 classes, too few for set 7-way 1-shot: a \(9 images"):
        sample_episodes(DATASET, Task("set", 7, 1), 1, 1, 0)
    with pytest.raises(UserError, match="needs 9 images per class, but in set, a has 8"):
        sample_episodes(DATASET.select_files(DATASET.files[1:]), TASK, 7, 1, 0)


VALID_EPISODE = {"target": "set", "support": [["a"], ["b"]], "query": [["c"], ["d"]]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (VALID_EPISODE, "must hold a list"),
        ([VALID_EPISODE, {**VALID_EPISODE, "target": None}], "episode 2 names no `target`"),
        ([{**VALID_EPISODE, "query": ["c", "d"]}], "needs `query`"),
        ([{**VALID_EPISODE, "query": [["c"]]}], "different numbers of classes"),
        ([{**VALID_EPISODE, "support": [["a"], ["b", "e"]]}], "different numbers of shots"),
        ([VALID_EPISODE, {**VALID_EPISODE, "query": [["c", "e"], ["d"]]}], "more or fewer queries"),
        ([{**VALID_EPISODE, "format_version": 99}], "Upgrade issnet"),
    ],
)
def test_read_episodes_malformed_file_raises_user_error(tmp_path, content, message):
    (tmp_path / "episodes.json").write_text(json.dumps(content))
    with pytest.raises(UserError, match=message):
        read_episodes(tmp_path / "episodes.json")


def test_sample_episodes_concentration_keeps_total_with_dirichlet_variance(tmp_path):
    large_dataset = Dataset(
        "set", STORE, {f"{name}/{i}.png": name for name in "abcde" for i in range(80)}
    )
    for dataset in (DATASET, large_dataset):  # only the former's classes limit the query counts
        task = Task("set", 5, 1)
        episodes = sample_episodes(dataset, task, 8, 400, 0, concentration=2)
        assert {len(set(episode.files)) for episode in episodes} == {45}
    counts = np.array([list(map(len, episode.query)) for episode in episodes])
    assert counts.var() == pytest.approx(40 * 0.2 * 0.8 * (40 + 10) / (1 + 10), rel=0.1)
    write_episodes(tmp_path / "episodes.json", {task: episodes})
    assert read_episodes(tmp_path / "episodes.json") == {task: episodes}
