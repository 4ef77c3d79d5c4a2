import pytest

from issnet_jax.api import load_config
from issnet_jax.base.errors import UserError
from issnet_jax.stages.restart import list_config_inputs, validate_restart


@pytest.mark.parametrize("workdir_name", ["run", "gs://bucket/run"])
@pytest.mark.parametrize(
    ("field", "suffix", "refused_restart", "allowed_restart"),
    [
        ("student.teacher", "/", "teacher", "stylized"),
        ("student.init", "", "student", "finetune"),
        ("finetune.model", "", "stylized", "finetune"),
        ("finetune.model", "/student/best.safetensors", "student", "finetune"),
        ("teacher.vgg", "/teacher/vgg.safetensors", "teacher", "student"),
        ("data.root", "/stylized/data", "stylized", "student"),
    ],
)
def test_validate_restart_refuses_only_to_delete_inputs(
    workdir_name, field, suffix, refused_restart, allowed_restart
):
    config = load_config("small", {field: f"{workdir_name}{suffix}"})
    validate_restart(workdir_name, allowed_restart, list_config_inputs(config))
    validate_restart(f"{workdir_name}2", refused_restart, list_config_inputs(config))
    with pytest.raises(UserError, match=f"would delete .* reads as {field}"):
        validate_restart(workdir_name, refused_restart, list_config_inputs(config))
