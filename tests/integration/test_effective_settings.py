"""A setting takes effect, or the run reports why it does not."""

from issnet_jax import load_backbone
from issnet_jax.models.architectures.resnet import ResNet
from issnet_jax.storage import model_loading


def test_load_backbone_resizes_pretrained_backbone(monkeypatch):
    monkeypatch.setattr(model_loading, "download_weights", lambda repository, field: None)
    monkeypatch.setattr(model_loading, "import_backbone", lambda path: (ResNet(), {}))
    assert [load_backbone("resnet18", size).image_size for size in (None, 64)] == [224, 64]


def test_run_warns_of_unused_flag_and_rejects_other_student_size(issnet, workdir):
    output = issnet(workdir, "stages=finetune", "finetune.views=2", "data.image_size=32", status=1)
    assert "finetune.views has no effect" in output
    assert "Invalid data.image_size=32" in output
