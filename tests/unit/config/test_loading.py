"""Configs by name and by path, and their overrides."""

import shutil

import pytest

from issnet_jax import load_config
from issnet_jax.commands.flags import parse_overrides
from issnet_jax.config.validation import validate_config
from issnet_jax.config.values import flatten_config, get_stored_size
from issnet_jax.configs import list_named_configs
from tests.support.paths import PROJECT_DIRECTORY


@pytest.mark.parametrize(
    ("name", "variant", "workdir_name"),
    [
        *((name, "", "paper") for name in ("teacher", "student", "finetune", "paper")),
        *((name, "", name) for name in ("small", "demo", "best")),
        ("best", ":small", "best-small"),
        ("benchmark", "", "benchmark"),
        ("benchmark", ":issnet", "benchmark-issnet"),
    ],
)
def test_load_config_name_and_path_give_same_valid_config(name, variant, workdir_name):
    config = load_config(name + variant)
    validate_config(config)
    from_path = load_config(f"{PROJECT_DIRECTORY}/configs/{name}.py{variant}")
    assert config.to_dict() == from_path.to_dict()
    assert config.name == workdir_name
    assert name in list_named_configs()


def test_load_config_colon_in_file_name_is_not_a_variant(tmp_path):
    path = shutil.copy(PROJECT_DIRECTORY / "configs/best.py", tmp_path / "12:30.py")
    assert load_config(path).data.image_size == 224
    assert load_config(f"{path}:small").data.image_size == 64


@pytest.mark.parametrize(("name", "base_name"), [("best", "paper"), ("best:small", "small")])
def test_load_config_best_has_teacher_of_its_base_config(name, base_name):
    config, base = load_config(name), load_config(base_name)
    assert all(config[section] == base[section] for section in ("data", "teacher", "stylized"))


@pytest.mark.parametrize(
    ("flags", "field", "expected"),
    [
        (["--config.finetune.n_shot=5"], "finetune.n_shot", (5,)),
        (["--config.finetune.n_shot=1,5,20"], "finetune.n_shot", (1, 5, 20)),
        (["--config.finetune.n_shot=(1, 20)"], "finetune.n_shot", (1, 20)),
        (["--config.data.targets=('a b',)"], "data.targets", ("a b",)),
        (["--config.data.targets=a,chestx=/x/y"], "data.targets", ("a", "chestx=/x/y")),
        (["--config.finetune.augment=False"], "finetune.augment", False),
        (["--config.finetune.augment=NO"], "finetune.augment", False),
        (["--config.student.reverse_kl", "--config.seed=1"], "student.reverse_kl", True),
        (["--config.student.learning_rate", "1"], "student.learning_rate", 1.0),
        (["--config.student.learning_rate=.5e-2"], "student.learning_rate", 0.005),
        (["--config.teacher.steps=10_000"], "teacher.steps", 10_000),
        (["--config.data.root=2024"], "data.root", "2024"),
    ],
)
def test_load_config_flag_is_parsed_in_field_type(flags, field, expected):
    value = flatten_config(load_config("paper", parse_overrides(flags)))[field]
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(("image_size", "expected"), [(224, 257), (64, 64)])
def test_get_stored_size_has_crop_margin_only_at_paper_size(image_size, expected):
    assert get_stored_size(load_config("paper", {"data.image_size": image_size})) == expected
