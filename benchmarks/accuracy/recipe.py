"""What each ingredient of the recipe `best` adds, as a study of short runs on equal budgets.

    issnet --config=benchmarks/accuracy/recipe.py --config.data.root=DIR

`best` is `best:small` cut to four epochs. Each other variant omits one ingredient.
"""

from ml_collections import ConfigDict

from issnet_jax.config import study_section
from issnet_jax.configs import best


def get_config() -> ConfigDict:
    """Returns the study."""
    config = best.get_config("small")
    config.student.epochs, config.finetune.methods = 4, ("best",)
    changes = {
        "best": {},
        "no-muon": {"muon_rate": 0.0},
        "no-stylization": {"stylized": False, "plain_copies": True},
    }
    config.study = study_section(
        {name: lambda c, f=fields: c.student.update(f) for name, fields in changes.items()}
    )
    return config
