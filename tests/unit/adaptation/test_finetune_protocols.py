import pytest

from issnet_jax.augment import CHESTX_VIEWS, TARGET_VIEWS
from issnet_jax.base.errors import UserError
from tests.support.resnet_finetune import create_resnet_finetune


def test_auto_protocol_is_paper_only_for_resnet10():
    resnet18 = {"depths": (2, 2, 2, 2)}
    paper = create_resnet_finetune().recorded_settings()
    assert (paper["epochs"], paper["backbone_rate"], "protocol" in paper) == (100, 1, False)
    assert create_resnet_finetune(**resnet18, protocol="paper").recorded_settings() == paper
    assert create_resnet_finetune(**resnet18).recorded_settings()["protocol"] == "pretrained"
    assert create_resnet_finetune(**resnet18, epochs=100).recorded_settings()["epochs"] == 100
    with pytest.raises(UserError, match=r"backbone_momentum=True needs finetune\.protocol=paper"):
        create_resnet_finetune(**resnet18, backbone_momentum=True)


def test_finetune_chestx_target_has_views_without_rotation():
    assert (create_resnet_finetune("ChestX").views, create_resnet_finetune("isic").views) == (
        CHESTX_VIEWS,
        TARGET_VIEWS,
    )
    assert not any(view.rotate for view in CHESTX_VIEWS)
    assert len(CHESTX_VIEWS) == len(TARGET_VIEWS) == 5
