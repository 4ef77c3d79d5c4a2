"""How much of the labels D_al keeps, by a judge that has no part in training the teacher.

    python -m benchmarks.accuracy.label_retention WORKDIR ... --config=CONFIG
        [--config.a.b=VALUE ...]

The judge is a ridge regression on DINOv2-small features at 224 px, fitted to original images of 20
source classes. It classifies other images of those classes, and their first copy in the D_al of
each WORKDIR. The config must have the source that those were written from.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

from issnet_jax import tune_process
from issnet_jax.api import load_config
from issnet_jax.augment import center_crop
from issnet_jax.commands.flags import parse_overrides
from issnet_jax.evaluation.label_retention import LabelJudge, split_judge_indices
from issnet_jax.evaluation.statistics import compute_ci95
from issnet_jax.stages.run import Run
from issnet_jax.storage.model_loading import open_backbone
from issnet_jax.storage.stylized_images import StylizedImages

_JUDGE_SIZE = 224


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0], allow_abbrev=False)
    parser.add_argument("workdirs", nargs="+", type=Path)
    parser.add_argument("--config", required=True)
    parser.add_argument("--per-class", type=int, default=25, help="images to fit, and to test")
    arguments, overrides = parser.parse_known_args()
    tune_process()
    run = Run(load_config(arguments.config, parse_overrides(overrides)), Path())
    source = run.data.request_source()
    run.data.decode_images()
    labels = source.dataset.labels
    fit_indices, test_indices = split_judge_indices(labels, arguments.per_class)

    def resize_images(images: np.ndarray) -> np.ndarray:
        cropped = map(Image.fromarray, center_crop(images, run.image_size))
        return np.stack([x.resize((_JUDGE_SIZE,) * 2, Image.Resampling.BILINEAR) for x in cropped])

    backbone = open_backbone("dinov2-small", _JUDGE_SIZE, _JUDGE_SIZE)
    judge = LabelJudge(backbone, resize_images(source[fit_indices]), labels[fit_indices])
    images_by_name = {"original": source[test_indices]}
    for workdir in arguments.workdirs:
        copies = StylizedImages.load(workdir / "stylized", len(source))
        images_by_name[str(workdir)] = copies[test_indices * (len(copies) // len(source))]
    print(f"| images | accuracy on {len(test_indices)} |\n|---|---|")
    for name, images in images_by_name.items():
        hits = 100.0 * (judge.predict_labels(resize_images(images)) == labels[test_indices])
        print(f"| {name} | {hits.mean():.1f} ± {compute_ci95(hits):.1f} |", flush=True)


if __name__ == "__main__":
    main()
