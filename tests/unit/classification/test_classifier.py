import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score

from issnet_jax import FewShotClassifier, UserError, load_backbone, read_image
from issnet_jax.adaptation.best import Best
from issnet_jax.classification import embedder
from issnet_jax.data.datasets import FileStore
from tests.support import inputs
from tests.support.processes import build_environment


@pytest.fixture
def paths(tmp_path):
    """Image files, as [3 classes, 6 images]."""
    directory = inputs.write_class_directories(tmp_path / "images")
    return np.array(sorted(directory.glob("*/*"))).reshape(3, 6)


@pytest.fixture
def support(paths):
    """Images and labels of unequal classes, disjoint from `paths[:, 3:]`."""
    images = [*paths[0, :3], *paths[1, :2], paths[2, 0]]
    return images, ["b", "b", "b", "é 1", "é 1", "007"]


@pytest.mark.parametrize("method", ["best", "linear", "prototypes"])
def test_predict_inductive_is_correct_and_independent_of_other_images(
    tiny_model, paths, support, method
):
    classifier = FewShotClassifier(tiny_model, method, cache=False).fit(*support)
    queries = paths[:, 3:].ravel()
    assert classifier.classes_.tolist() == ["007", "b", "é 1"]
    assert classifier.predict(queries).tolist() == ["b"] * 3 + ["é 1"] * 3 + ["007"] * 3
    assert classifier.cross_validation_.images == 5  # a class's only example is never held out

    probabilities = classifier.predict_proba(queries)
    assert_allclose(probabilities.sum(1), 1)
    assert_allclose(classifier.predict_proba(queries[4]), probabilities[4:5], atol=1e-5)
    imbalanced = classifier.predict_proba([*[queries[0]] * 81, *queries])
    assert_allclose(imbalanced[81:], probabilities, atol=1e-5)


@pytest.mark.parametrize(
    "parameters",
    [
        {"transductive": True},
        {"method": "best-transductive"},
        {"method": "linear", "transductive": True},
    ],
)
def test_predict_proba_transductive_depends_on_other_images(tiny_model, paths, support, parameters):
    classifier = FewShotClassifier(tiny_model, **parameters).fit(*support)
    probabilities = classifier.predict_proba(paths.ravel())
    assert_array_equal(probabilities.argmax(1), np.repeat([1, 2, 0], 6))
    assert not np.allclose(classifier.predict_proba(paths[0]), probabilities[:6], atol=1e-3)


def test_fit_exact_copies_do_not_change_results(tiny_model, paths, support, caplog):
    images, labels = support
    clean = FewShotClassifier(tiny_model).fit(images, labels)
    copied = FewShotClassifier(tiny_model).fit(images + images[:4], labels + labels[:4])
    assert "Exact copies: 4 of 10 images" in caplog.text
    assert copied.cross_validation_ == clean.cross_validation_
    assert_allclose(copied.predict_proba(paths[1]), clean.predict_proba(paths[1]))
    assert_array_equal(copied.predict_unlike(paths[1]), clean.predict_unlike(paths[1]))


def test_fit_large_support_falls_back_to_linear(tiny_model, paths, support, monkeypatch):
    monkeypatch.setattr(Best, "classifier_fallback", (5, Best.classifier_fallback[1]))
    best, linear = (FewShotClassifier(tiny_model, m).fit(*support) for m in ("best", "linear"))
    assert_array_equal(best.predict_proba(paths[0]), linear.predict_proba(paths[0]))


def test_classifier_follows_scikit_learn_conventions(tiny_model, paths):
    classifier = FewShotClassifier(tiny_model, folds=0)
    with pytest.raises(NotFittedError):
        classifier.predict(paths[0])
    assert clone(classifier).get_params() == classifier.get_params()
    assert cross_val_score(classifier, paths.ravel(), np.arange(18) // 6, cv=2).min() == 1


def test_embed_paths_arrays_and_pillow_images_match_uncropped_image(finished, paths):
    backbone, pixels = load_backbone(finished), read_image(paths[0, 0])
    expected = backbone.module.apply(backbone.variables, read_image(paths[0, 0], 36)[None] / 255)
    with Image.open(paths[0, 0]) as image:
        features = backbone.embed([paths[0, 0], pixels, pixels / 255, image])
    assert_allclose(features, expected.repeat(4, 0), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("method", ["best", "linear", "finetune"])
def test_load_new_process_matches_saved_probabilities(tiny_model, tmp_path, method):
    intensities = np.array([900, 950, 3000, 3100, 1000, 2900])[:, None, None]
    images = (intensities + inputs.create_pixels(6, 36)[..., 0]).astype(np.uint16)
    model = shutil.copytree(tiny_model, tmp_path / "model")
    classifier = FewShotClassifier(model, method, folds=0).fit(images[:4], [5, 5, 7, 7])
    assert classifier.predict(images[4:]).tolist() == [5, 7]  # separable only in a shared range
    classifier.save(tmp_path / "saved")
    shutil.rmtree(model)

    np.save(tmp_path / "queries.npy", images[4:])
    program = (
        "from tests.support.small_programs import shrink_programs; shrink_programs();"
        "import numpy, issnet_jax; saved = issnet_jax.FewShotClassifier.load('saved');"
        "numpy.save('actual.npy', saved.predict_proba(numpy.load('queries.npy')))"
    )
    subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=build_environment(1), check=True
    )
    assert_allclose(np.load(tmp_path / "actual.npy"), classifier.predict_proba(images[4:]), 1e-5)


def test_embed_cached_file_is_recomputed_only_after_change(tiny_model, paths, monkeypatch):
    batch_sizes, embed_images = [], embedder.embed_images

    def record_batch(extractor, pixels):
        batch_sizes.append(len(pixels))
        return embed_images(extractor, pixels)

    monkeypatch.setattr(embedder, "embed_images", record_batch)
    first = load_backbone(tiny_model).embed(paths[0])
    shutil.copy2(paths[1, 0], paths[0, 0])
    second = load_backbone(tiny_model).embed([*paths[0], paths[1, 0]])
    assert batch_sizes == [6, 2]
    assert_array_equal(second[1:6], first[1:])
    assert_allclose(second[0], second[6], rtol=1e-5)


def test_fit_warm_cache_opens_no_file_and_matches_uncached(tiny_model, support, monkeypatch):
    uncached = FewShotClassifier(tiny_model, cache=False).fit(*support)
    FewShotClassifier(tiny_model).fit(*support)
    monkeypatch.setattr(FileStore, "open", lambda _, file: pytest.fail(f"{file} was opened"))
    cached, queries = FewShotClassifier(tiny_model).fit(*support), inputs.create_pixels(2, 36)
    assert cached.cross_validation_ == uncached.cross_validation_
    assert_array_equal(cached.predict_proba(queries), uncached.predict_proba(queries))


def test_predict_unlike_outlier_is_flagged(tiny_model, paths):
    classifier = FewShotClassifier(tiny_model).fit(paths[:, :5].ravel(), np.arange(15) // 5)
    stripes = np.arange(36, dtype=np.uint8)[:, None, None].repeat(36, 1).repeat(3, 2) // 6 % 2 * 255
    assert classifier.predict_unlike([paths[0, 0], stripes]).tolist() == [False, True]


@pytest.mark.parametrize(
    ("parameters", "images", "labels", "message"),
    [
        ({}, inputs.create_pixels(2, 8), [1, 1], "two classes or more"),
        (
            {},
            inputs.create_pixels(2, 8),
            [1, 2, 3],
            "of y: expected one value for each of the 2 images",
        ),
        ({}, inputs.create_pixels(2, 8), [1, np.nan], "needs a label"),
        ({}, inputs.create_pixels(3, 8), [0, 1, -1], "-1 usually means unlabeled"),
        ({}, inputs.create_pixels(3, 8), [0.3, 1.7, 2.0], "continuous values, such as 0.3"),
        ({}, inputs.create_pixels(2, 8).transpose(0, 3, 1, 2), [1, 2], "channels last"),
        ({}, inputs.create_pixels(2, 8) * 1.0, [1, 2], "must be from 0 to 1"),
        ({}, [Path("missing.png"), "deleted.jpg"], [1, 2], "(?s)missing.png.*deleted.jpg"),
        ({"method": "linaer"}, inputs.create_pixels(2, 8), [1, 2], "Did you mean linear"),
        ({"image_size": 99}, inputs.create_pixels(2, 8), [1, 2], "has the fixed image size 36"),
    ],
)
def test_fit_invalid_input_raises_user_error(tiny_model, parameters, images, labels, message):
    with pytest.raises(UserError, match=message):
        FewShotClassifier(tiny_model, **parameters).fit(images, labels)
