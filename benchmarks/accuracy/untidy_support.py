"""The default classifier on unequal classes, copies and corrected predictions.

    python -m benchmarks.accuracy.untidy_support TARGET... [--model=M] [--draws=N]

For each kind of support it prints the true balanced accuracy, on the other images of the sampled
classes, and how often the printed 95% interval contains it on each target.
"""

import argparse
import collections
import io
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from PIL import Image, ImageEnhance

from benchmarks.accuracy.feature_support import build_embedded_batch, fit_features
from issnet_jax import load_backbone, read_image
from issnet_jax.adaptation.method import Method
from issnet_jax.classification.calibrated_method import CalibratedMethod
from issnet_jax.classification.embedder import Embedder
from issnet_jax.data.copies import Signature, compute_signature, find_copies
from issnet_jax.registry import create_method
from issnet_jax.runtime.process_settings import tune_process

CLASS_SIZES = ((3, 3), (24, 3), (24, 1), (3,) * 5, (24, 3, 3, 3, 3))
N_WAY, POOL_SIZE, COPIED_COUNT = 5, 24, 8  # a support comes from a pool of each class

predict_labels = jax.jit(lambda method, state, features: method.score(state, features).argmax(1))


class ClassImages(NamedTuple):
    features: np.ndarray  # of every image
    # Of the first `COPIED_COUNT` images, each in four versions: itself, and `create_copies` of it.
    version_features: np.ndarray
    version_signatures: list[list[Signature]]


def create_copies(image: Image.Image, rng: np.random.Generator) -> list[Image.Image]:
    """Returns an exact copy of `image`, a burst frame and an augmented export, sampled by `rng`."""

    def crop_image(max_fraction: float) -> Image.Image:
        fraction = rng.uniform(0, max_fraction)
        corner = rng.uniform(0, fraction, 2)
        box = np.tile(image.size, 2) * [*corner, *(corner + 1 - fraction)]
        return image.resize(image.size, box=tuple(box))

    def compress_image(copy: Image.Image) -> Image.Image:
        copy.save(encoded := io.BytesIO(), "JPEG", quality=90)
        return Image.open(encoded).convert("RGB")

    export = crop_image(0.2).rotate(rng.uniform(-15, 15), Image.Resampling.BILINEAR)
    export = ImageEnhance.Brightness(export.transpose(int(rng.integers(7))))
    return [
        image.copy(),
        compress_image(crop_image(0.06)),
        compress_image(export.enhance(rng.uniform(0.75, 1.25))),
    ]


def load_class(directory: Path, embedder: Embedder) -> ClassImages:
    """Returns the features by `embedder` of the images in `directory`, and of copies of some."""
    rng = np.random.default_rng(0)
    paths = list(rng.permutation(sorted(directory.iterdir())))  # adjacent files may be related
    features = embedder.embed(paths)
    originals = [Image.fromarray(read_image(path)) for path in paths[:COPIED_COUNT]]
    versions = [[image, *create_copies(image, rng)] for image in originals]
    near_copies = embedder.embed([copy for group in versions for copy in group[2:]])
    exact_copies = features[:COPIED_COUNT, None].repeat(2, 1)
    return ClassImages(
        features,
        np.concatenate([exact_copies, near_copies.reshape(COPIED_COUNT, 2, -1)], 1),
        [[compute_signature(version, None) for version in group] for group in versions],
    )


def sample_supports(
    method: Method, classes: list[ClassImages], pools: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[str, CalibratedMethod]]:
    """Yields the name of each kind of support, and `method` fitted to one that `rng` samples.

    `pools`, [N_WAY, POOL_SIZE, d], has the candidate features of each of `classes`.
    """
    for sizes in CLASS_SIZES:
        features = np.concatenate([pool[:size] for pool, size in zip(pools, sizes, strict=False)])
        classifier = fit_features(method, features, np.arange(len(sizes)).repeat(sizes))
        yield "+".join(map(str, sizes)), classifier
        if sizes == (3,) * N_WAY:
            probabilities = classifier.predict_batch(
                build_embedded_batch(pools[:, 3:])
            ).probabilities

    selected = [
        (class_images, i) for class_images in classes for i in rng.permutation(COPIED_COUNT)[:5]
    ]
    labels = np.arange(N_WAY).repeat(5 * 4)
    copies = find_copies(
        [s for class_images, i in selected for s in class_images.version_signatures[i]], labels
    )
    features = np.concatenate([class_images.version_features[i] for class_images, i in selected])
    yield "5 a class, each with 3 copies", fit_features(method, features, labels, copies)

    features, true_labels = np.concatenate(pools[:, 3:]), np.arange(N_WAY).repeat(POOL_SIZE - 3)
    predictions, checked_count = probabilities.argmax(1), len(true_labels) // 3
    is_uncertain = probabilities.max(1).argsort().argsort() < checked_count
    for name, is_checked in {
        "CSV, doubtful third corrected": is_uncertain & (predictions != true_labels),
        "CSV, doubtful third corrected or confirmed": is_uncertain,
        "CSV, random third corrected or confirmed": rng.permutation(len(true_labels))
        < checked_count,
    }.items():
        labels = np.where(is_checked, true_labels, predictions)
        if len(set(labels)) == N_WAY:
            yield name, fit_features(method, features, labels, is_checked=is_checked)


def measure_balanced_accuracy(
    classifier: CalibratedMethod, test_features: list[np.ndarray]
) -> float:
    """Returns the balanced accuracy of `classifier` in percent, on each class's `test_features`."""
    recalls = [
        np.mean(np.asarray(predict_labels(classifier.method, classifier.state, features)) == label)
        for label, features in enumerate(test_features[: classifier.method.n_way])
    ]
    return 100 * np.mean(recalls)


def measure_target(method: Method, classes: list[ClassImages], trial_count: int) -> dict:
    """Returns the true accuracy and printed interval (or NaN) of `method`, by kind of support.

    Each of the `trial_count` trials samples from `classes`.
    """
    results = collections.defaultdict(list)
    for seed in range(trial_count):
        rng = np.random.default_rng(seed)
        selected = [classes[index] for index in rng.permutation(len(classes))[:N_WAY]]
        shuffled = [
            rng.permutation(class_images.features[COPIED_COUNT:]) for class_images in selected
        ]
        pools = np.stack([features[:POOL_SIZE] for features in shuffled])
        test_features = [features[POOL_SIZE:] for features in shuffled]
        for name, classifier in sample_supports(method, selected, pools, rng):
            interval = (
                classifier.cross_validation[1:3] if classifier.cross_validation else (np.nan,) * 2
            )
            printed = np.round(interval)
            results[name].append((measure_balanced_accuracy(classifier, test_features), *printed))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", type=Path, nargs="+", help="of five classes or more")
    parser.add_argument("--model", default="dinov2-small")
    parser.add_argument("--draws", type=int, default=100, help="on each target")
    arguments = parser.parse_args()
    tune_process()
    backbone = load_backbone(arguments.model).backbone
    method = create_method("best", backbone, N_WAY)
    embedder, results = Embedder(backbone, method=method), []
    for target in arguments.targets:
        classes = [load_class(directory, embedder) for directory in sorted(target.iterdir())]
        results.append(measure_target(method, classes, arguments.draws))

    names = " | ".join(target.name for target in arguments.targets)
    print(f"| support | true | interval width | {names} |\n{'|---' * (3 + len(results))}|")
    for name in results[0]:
        trials = [np.array(result[name]).T for result in results]
        accuracies, low, high = np.concatenate(trials, 1)
        # A trial without a printed interval counts as a miss.
        coverages = [
            f"{100 * np.mean((trial[1] <= trial[0]) & (trial[0] <= trial[2])):.0f}"
            for trial in trials
        ]
        cells = [name, f"{accuracies.mean():.1f}", f"{np.nanmean(high - low):.0f}", *coverages]
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
