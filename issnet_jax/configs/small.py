"""All three stages at 64 px, sized for a laptop's CPU.

    issnet --config=small --config.data.root=DIR

DIR holds source/CLASS/, styles/DOMAIN/, targets/TARGET/CLASS/ and, if you have it,
validation/CLASS/. On 32,000 source images it takes under an hour on two cores; docs/results.md
has the accuracies. It keeps every term of the paper's losses, at weights that suit a short run.
"""

from ml_collections import ConfigDict

from issnet_jax.config import defaults
from issnet_jax.config.image_size import set_preset_image_size


def get_config() -> ConfigDict:
    config = defaults()
    config.data.update(source="source", styles=("styles/*",), targets=("targets/*",))
    set_preset_image_size(config, 64)
    config.teacher.update(
        steps=300,
        learning_rate=2e-3,
        schedule="cosine",
        width=16,
        blocks=1,
        residual=True,
        min_contrast=0.6,
        vgg="vgg16",
        perceptual_layers=("relu1_1", "relu2_1", "relu3_1"),
        style_layers=("relu1_2", "relu2_2", "relu3_1"),
        style_weight=200.0,
        classifier_width=96,
        classifier_steps=1000,
        checkpoint_every=400,
    )
    config.stylized.copies = 1
    config.student.update(
        epochs=18,
        stylized_every=4,
        learning_rate=0.08,
        schedule="cosine",
        min_crop_area=0.45,
        kl_weight=0.1,
        supervised_weight=1.0,
        spectral_weight=3e-7,
        checkpoint_every=500,
    )
    config.finetune.methods = ("prototypes",)
    return config
