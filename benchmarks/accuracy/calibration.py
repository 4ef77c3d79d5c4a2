"""Measures `FewShotClassifier`'s calibration and outlier rates, at 5 ways and 5 shots.

python -m benchmarks.accuracy.calibration TARGET... [--model=M]
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.accuracy.feature_support import build_embedded_batch, fit_features
from issnet_jax import load_backbone
from issnet_jax.adaptation.method import Method
from issnet_jax.classification.embedder import Embedder
from issnet_jax.registry import create_method
from issnet_jax.runtime.process_settings import tune_process

N_WAY, N_SHOT, IMAGES_PER_CLASS, EPISODE_COUNT = 5, 5, 30, 100
COLUMNS = (
    "target | accuracy | mean confidence | calibration error | "
    "flagged: its classes | other classes | other targets"
)


def compute_calibration_error(confidences: np.ndarray, is_correct: np.ndarray) -> float:
    """Returns the expected calibration error of `confidences` given `is_correct`, over ten bins."""
    bins = (10 * confidences).astype(int).clip(max=9)
    return np.abs(np.bincount(bins, confidences - is_correct)).sum() / len(is_correct)


def measure_target(method: Method, features: np.ndarray, other_features: np.ndarray) -> list[float]:
    """Returns the values of `COLUMNS` for `method` on one target, as fractions.

    `features` are [classes, images, d], and `other_features` are those of other targets.
    """
    rng, labels = np.random.default_rng(0), np.arange(N_WAY)
    confidences, is_correct, outlier_rates = [], [], []
    for seed in range(EPISODE_COUNT):
        shuffled = np.stack([rng.permutation(images) for images in rng.permutation(features)])
        support = np.concatenate(shuffled[:N_WAY, :N_SHOT])
        classifier = fit_features(method, support, labels.repeat(N_SHOT), seed=seed)
        in_distribution, *out_of_distribution = (
            classifier.predict_batch(build_embedded_batch(x))
            for x in (shuffled[:N_WAY, N_SHOT:], shuffled[N_WAY:, :5], other_features)
        )
        confidences.append(in_distribution.probabilities.max(1))
        is_correct.append(
            in_distribution.probabilities.argmax(1) == labels.repeat(IMAGES_PER_CLASS - N_SHOT)
        )
        outlier_rates.append(
            [predictions.unlike.mean() for predictions in (in_distribution, *out_of_distribution)]
        )
    confidences, is_correct = np.concatenate(confidences), np.concatenate(is_correct)
    error = compute_calibration_error(confidences, is_correct)
    return [is_correct.mean(), confidences.mean(), error, *np.mean(outlier_rates, 0)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", type=Path, nargs="+", help="two or more, of over five classes")
    parser.add_argument("--model", default="dinov2-small")
    arguments = parser.parse_args()
    tune_process()
    backbone, features = load_backbone(arguments.model).backbone, {}
    method = create_method("best", backbone, N_WAY)
    embedder = Embedder(backbone, method=method)
    for target in arguments.targets:
        classes = [
            sorted(directory.iterdir())[:IMAGES_PER_CLASS] for directory in sorted(target.iterdir())
        ]
        features[target.name] = np.stack([embedder.embed(paths) for paths in classes])

    print(f"| {COLUMNS} |\n{'|---' * 7}|")
    for name, target_features in features.items():
        other_features = np.concatenate([x[:, 0] for other, x in features.items() if other != name])
        print(
            f"| {name} |",
            *(
                f"{100 * value:.1f} |"
                for value in measure_target(method, target_features, other_features)
            ),
        )


if __name__ == "__main__":
    main()
