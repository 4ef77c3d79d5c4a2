"""`load_config`, `run_config` and `evaluate_episodes`, called repeatedly in one process."""

import dataclasses
import json
import logging
import signal
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

from issnet_jax import Method, UserError, evaluate_episodes, load_config, run_config
from issnet_jax.config import study_section
from tests.support.inputs import TINY_CONFIG
from tests.support.runs import load_metrics, load_results

EPISODES = {"n_way": 2, "n_shot": 1, "n_query": 3, "n_episodes": 4}  # those of TINY_CONFIG


@pytest.fixture
def load_tiny_config(tiny_root):
    paths = {"data.root": tiny_root, "teacher.vgg": tiny_root / "vgg.safetensors"}
    return lambda overrides=None: load_config(TINY_CONFIG, paths | (overrides or {}))


def test_load_config_python_values_are_converted():
    overrides = {
        "finetune.n_shot": 5,
        "data.targets": ["a"],
        "seed": np.int64(2),
        "name": Path("x"),
    }
    config = load_config("small", overrides | {"student.epochs": 3, "student.width": "8"})
    assert (config.finetune.n_shot, config.data.targets, config.seed) == ((5,), ("a",), 2)
    assert (config.name, config.student.epochs, config.student.width) == ("x", 3.0, 8)
    assert load_config("small").seed == 0


def test_run_config_twice_returns_stored_results_and_restores_process(load_tiny_config, workdir):
    def get_process_state():
        logger = logging.getLogger("issnet_jax")
        return (
            logger.level,
            logger.propagate,
            list(logger.handlers),
            signal.getsignal(signal.SIGINT),
        )

    config, expected, state = load_tiny_config(), load_results(workdir), get_process_state()
    fields = config.to_dict()
    assert run_config(config, workdir) == run_config(config, str(workdir)) == expected
    assert (config.to_dict(), get_process_state()) == (fields, state)


def test_run_config_after_error_releases_workdir(load_tiny_config, workdir, capsys):
    with pytest.raises(UserError, match=r"student.width"):
        run_config(load_tiny_config({"student.width": 4}), workdir, verbose=False)
    assert run_config(load_tiny_config(), workdir, verbose=False)
    assert capsys.readouterr() == ("", "")


def test_evaluate_episodes_matches_results_of_run(finished, tiny_root):
    for record in load_results(finished):
        dataset = tiny_root / "targets" / record["target"]
        result = dataclasses.asdict(evaluate_episodes(finished, dataset, "prototypes", **EPISODES))
        assert result == {key: record[key] for key in result}


def test_evaluate_episodes_subclass_receives_options(finished, tiny_root):
    class Cycle(Method):
        @dataclasses.dataclass(frozen=True)
        class Options:
            offset: int = 0

        def variants(self):
            return self, self.replace(options=self.Options(self.options.offset + 1))

        def fit(self, support, labels, key):
            return {}

        def score(self, state, queries):
            return jnp.eye(2)[(jnp.arange(len(queries)) // 3 + self.options.offset) % 2]

    arguments = finished, tiny_root / "targets/far", Cycle
    results = [
        evaluate_episodes(*arguments, method_options=options, **EPISODES)
        for options in (None, {"offset": 1})
    ]
    assert [(r.method, r.settings, r.accuracy) for r in results] == [
        ("cycle", {"offset": 0}, 100),  # an episode's queries are ordered by class
        ("cycle", {"offset": 1}, 0),
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_way": 1}, "Invalid n_way=1: expected a value >= 2"),
        ({"n_shot": (1, 5)}, "Invalid n_shot"),
        ({"precision": "half"}, "Invalid precision=half"),
        ({"method": "bset"}, "Did you mean best"),
        ({"method_options": {"views": 17}}, "Invalid views=17: expected a value <= 16"),
        ({"image_size": 64}, "is fixed at 36"),
        ({"dataset": "nowhere"}, "dataset: nowhere was not found"),
    ],
)
def test_evaluate_episodes_invalid_argument_raises(finished, tiny_root, arguments, message):
    valid = {"model": finished, "dataset": tiny_root / "targets/far", **EPISODES}
    with pytest.raises(UserError, match=message):
        evaluate_episodes(**valid | arguments)


def test_run_config_study_variants_differ_in_method_option(
    load_tiny_config, finished, plugin_directory, tmp_path
):
    config = load_tiny_config({"finetune.model": finished, "finetune.methods": "constant"})
    config.data.targets = ("far",)
    config.study = study_section(
        {"first": lambda c: None, "second": lambda c: c.extensions.constant.update(label=1)}
    )
    records = run_config(config, tmp_path / "study")
    labels = [(Path(record["workdir"]).name, record["settings"]["label"]) for record in records]
    assert labels == [("first", 0), ("second", 1)]
    assert records[0]["confusion"] != records[1]["confusion"]
    assert (tmp_path / "study/report.html").is_file()


def test_run_config_loss_option_reaches_loss_and_fingerprint(
    load_tiny_config, plugin_directory, tmp_path
):
    overrides = {"stages": "student", "student.objective": "ce+offset", "student.stylized": False}
    run_config(load_tiny_config(overrides | {"extensions.offset.value": 2.5}), tmp_path / "run")
    assert load_metrics(tmp_path / "run/student")[0]["offset"] == 2.5
    config_record = json.loads((tmp_path / "run/config.json").read_text())
    assert config_record["extensions"]["offset"] == {"value": 2.5}
    with pytest.raises(UserError, match=r"extensions.offset.value is 1, but .* started with 2.5"):
        run_config(load_tiny_config(overrides), tmp_path / "run")
