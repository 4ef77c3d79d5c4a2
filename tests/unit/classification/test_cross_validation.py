import numpy as np
import pytest
from scipy import stats

from issnet_jax.classification.cross_validation import (
    CrossValidation,
    describe_accuracy,
    split_folds,
    summarize_predictions,
)
from issnet_jax.classification.examples import Examples


def summarize_labels(labels, predictions, is_checked=True, groups=None):
    indices = np.arange(len(labels))
    groups = indices if groups is None else np.array(groups)
    examples = Examples(indices, None, np.array(labels), groups, is_checked & (indices >= 0))
    return summarize_predictions(examples, np.array(predictions))


@pytest.mark.parametrize("seed", range(5))
def test_split_folds_holds_out_each_example_once_and_no_whole_class(seed):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(6).repeat(rng.integers(1, 8, 6)))
    folds = split_folds(labels, np.arange(len(labels)), int(rng.integers(2, 9)), rng)
    assert sorted(np.concatenate(folds)) == np.flatnonzero(np.bincount(labels)[labels] > 1).tolist()
    assert all(len(set(np.delete(labels, fold))) == 6 for fold in folds)


@pytest.mark.parametrize("seed", range(10))
def test_split_folds_copies_across_classes_share_fold(seed):
    rng = np.random.default_rng(seed)
    labels = np.arange(4).repeat(rng.integers(2, 7, 4))
    groups = rng.integers(12, size=len(labels))
    folds = split_folds(labels, groups, 3, rng)
    assert folds
    for fold in folds:
        assert not set(groups[fold]) & set(np.delete(groups, fold))
        assert len(set(np.delete(labels, fold))) == 4


def test_summarize_predictions_equal_classes_match_binomial_interval():
    labels = np.arange(30) // 5
    result = summarize_labels(labels, np.where(np.arange(30) % 5, labels, (labels + 1) % 6))
    low = stats.binomtest(24, 30).proportion_ci().low
    high = stats.binomtest(16, 20).proportion_ci().high
    assert result[:4] == pytest.approx((80, 100 * low, 100 * high, 30))


def test_describe_accuracy_majority_predictions_warn_of_chance():
    result = summarize_labels([0] * 60 + [1] * 4, [0] * 64)
    summary, recalls, warning = describe_accuracy(result, ["good", "defect"])
    assert "50% balanced accuracy" in summary and "chance is 50%" in summary
    assert recalls == "Recall: good 100%, defect 0%."
    assert "no better than chance" in warning


@pytest.mark.parametrize("recalls", [(0.95, 0.3), (0.9, 0.9), (0.6, 1.0)])
def test_summarize_predictions_unequal_classes_interval_has_coverage(recalls):
    rng, labels = np.random.default_rng(0), np.repeat([0, 1], [24, 3])
    is_correct = rng.random((200, 27)) < np.array(recalls)[labels]
    results = [summarize_labels(labels, predictions) for predictions in labels ^ ~is_correct]
    assert np.mean([r.low <= 100 * np.mean(recalls) <= r.high for r in results]) >= 0.95


def test_summarize_predictions_class_never_held_out_has_unknown_recall():
    result = summarize_labels([0] * 40 + [1], [0] * 40 + [-1])
    assert result.recalls == (100, None)
    assert (result.low, result.high) == pytest.approx((50 * 0.025 ** (1 / 40), 100))


def test_summarize_predictions_copies_count_once():
    result = summarize_labels([0, 0, 0, 0, 1, 1], [0, 0, 0, 1, 1, 1], groups=[0, 0, 0, 3, 4, 5])
    assert (result.images, result.recalls) == (4, pytest.approx((50, 100)))


def test_summarize_predictions_unchecked_examples_only_raise_upper_bound():
    labels, is_checked = np.arange(100) % 2, np.arange(100) < 10
    predictions = labels ^ (np.arange(100) < 6)
    result = summarize_labels(labels, predictions, is_checked)
    checked_only = summarize_labels(labels[:10], predictions[:10])
    assert result._replace(high=0) == checked_only._replace(high=0)
    assert checked_only.high < 94 < result.high
    assert summarize_labels(labels, predictions, False) is None


def test_describe_accuracy_without_recalls_is_not_called_balanced():
    summary, hint = describe_accuracy(CrossValidation(94, 85, 98, 64), ["good", "defect"])
    assert summary == "Cross-validated on 64 examples: 94% accuracy (95% interval 85 to 98%)."
    assert "Fit it again" in hint
