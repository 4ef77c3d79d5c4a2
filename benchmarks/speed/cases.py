"""The benchmark cases, which our side and both PyTorch sides run."""

from typing import NamedTuple

IMAGE_SIZES = (64, 224)
BACKBONES = ("resnet10", "resnet18", "resnet50", "dinov2-small")
N_WAY, N_QUERY, EPOCHS, FINETUNE_BATCH_SIZE = 5, 15, 100, 4
# A hundredth of the paper's, which takes the same time. At the paper's, two libraries' rounding
# errors grow so fast that their weights could not be compared.
FINETUNE_LEARNING_RATE = 1e-4
_UNITS = {"finetune": "episodes", "frozen": "episodes"}


class Case(NamedTuple):
    """One row of the comparison. Each side implements it as the function `prepare_KIND`."""

    kind: str
    image_size: int = 0
    name: str = ""  # of a backbone or a method
    n_shot: int = 0
    augment: bool = False

    def __str__(self) -> str:
        parts = [self.kind, self.name, self.image_size and f"{self.image_size} px"]
        parts += [self.n_shot and f"{self.n_shot}-shot", self.augment and "DA"]
        return ", ".join(filter(None, parts))

    @property
    def unit(self) -> str:
        return _UNITS.get(self.kind, "images")


CASES = (
    *(
        Case("finetune", image_size, n_shot=n_shot, augment=augment)
        for image_size in IMAGE_SIZES
        for augment in (False, True)
        for n_shot in (1, 5)
    ),
    *(
        Case(kind, image_size)
        for kind in ("student", "teacher", "stylize")
        for image_size in IMAGE_SIZES
    ),
    *(Case("embed", image_size, name) for name in BACKBONES for image_size in IMAGE_SIZES),
    *(Case("frozen", name=name, n_shot=5) for name in ("prototypes", "linear")),
)
