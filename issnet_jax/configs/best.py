"""The most accurate recipe: the three stages with a Muon-trained student, and the method `best`.

    issnet --config=best:small --config.data.root=DIR
    issnet --config=best --config.data.root=DIR

`best:small` takes the directories and the teacher of `small`; docs/results.md has its time and
accuracies. `best` is the same recipe at the sizes of `paper`, on its datasets. It is for
accelerators, and we have never run it at full size, so none of its values is tuned there.
"""

from ml_collections import ConfigDict

from issnet_jax.base.errors import UserError
from issnet_jax.configs import paper, small


def get_config(size: str = "") -> ConfigDict:
    """Returns the recipe at the sizes of `paper`, or of `small` if `size` is "small"."""
    if size == "small":
        config = small.get_config()
        config.student.update(epochs=20, muon_rate=0.015)
    elif not size:
        config = paper.get_config()
        config.student.update(epochs=100, muon_rate=0.005)  # a longer run takes smaller steps
    else:
        raise UserError(f"There is no config best:{size}. Use best or best:small.")
    config.student.update(objective="ce", stylized_every=8, learning_rate=0.08, schedule="cosine")
    config.finetune.update(methods=("best", "best-transductive"), views=8)
    return config
