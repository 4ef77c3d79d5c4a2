"""A study of `tiny_config`, with each kind of job."""

from issnet_jax.config import study_section
from issnet_jax.extensions import relationnet
from tests.support import tiny_config


def get_config():
    config = tiny_config.get_config()
    config.student.update(n_way=2, n_shot=1)
    config.study = study_section(
        {
            "kl+bsr": lambda variant: None,
            "no-stylization": lambda variant: variant.student.update(
                stylized=False, plain_copies=True
            ),
            "relationnet": relationnet.variant,
            "tuned": lambda variant: variant.finetune.update(methods=("finetune",), n_episodes=2),
        }
    )
    return config
