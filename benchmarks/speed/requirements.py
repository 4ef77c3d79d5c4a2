"""The table in docs/scaling.md: what `issnet estimate` computes for the paper's published data.

python -m benchmarks.speed.requirements
"""

from issnet_jax.config.values import get_stored_size
from issnet_jax.configs import paper
from issnet_jax.data.sources.catalog import CATALOG
from issnet_jax.stages.requirements import (
    Requirements,
    Workload,
    compute_requirements,
    count_image_bytes,
)


def compute_paper_requirements() -> Requirements:
    """Returns the requirements for each dataset's largest release. AVV has no published count."""
    config = paper.get_config()
    data, source = config.data, CATALOG[config.data.source]
    data_bytes = {}
    roles = {"source": [data.source], "styles": data.styles, "targets": data.targets}
    for role, names in roles.items():
        image_count = sum(max(CATALOG[name].images, default=0) for name in names)
        description = f"{image_count:,} decoded images of the {role}"
        data_bytes[description] = count_image_bytes(image_count, get_stored_size(config))
    workload = Workload(config, config.stages, source.images[0], source.n_classes, len(data.styles))
    return compute_requirements([workload], data_bytes)


if __name__ == "__main__":
    print(compute_paper_requirements().format_table())
