"""All three stages on synthetic images, with no network access.

    issnet --config=demo

It takes under two minutes on two cores, and evaluates on shapes and a style that it has not trained
on. Its perceptual and style losses use seeded random features instead of a pretrained VGG, and its
networks are narrow.
"""

from ml_collections import ConfigDict

from issnet_jax.config.image_size import set_preset_image_size
from issnet_jax.configs import small


def get_config() -> ConfigDict:
    config = small.get_config()
    config.data.drawn = True
    set_preset_image_size(config, 40)
    config.teacher.update(
        steps=400,
        learning_rate=3e-3,
        width=8,
        residual=False,
        min_contrast=0.0,
        vgg="random",
        perceptual_layers=("relu1_1",),
        style_layers=("relu1_1",),
        perceptual_weight=10.0,
        style_weight=2000.0,
        classifier_width=16,
        classifier_steps=100,
        classifier_batch_size=32,
        classifier_learning_rate=1e-2,
        checkpoint_every=200,
    )
    config.student.update(
        width=16,
        epochs=5,
        batch_size=32,
        stylized_every=1,
        learning_rate=0.05,
        min_crop_area=0.6,
        checkpoint_every=100,
        validation_episodes=50,
    )
    config.finetune.update(
        methods=("prototypes", "finetune"), n_shot=(1,), n_episodes=30, epochs=10
    )
    return config
