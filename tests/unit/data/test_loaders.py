import numpy as np
from numpy.testing import assert_array_equal

from issnet_jax.data.image_cache import Selection
from issnet_jax.data.loaders import Shard, iterate_shuffled_batches, sample_styles
from issnet_jax.storage import stylized_images


def test_iterate_shuffled_batches_any_start_resumes_complete_epochs():
    def collect_batches(seed, start):
        def gather_batch(indices, rng):
            return {"x": np.append(indices, rng.integers(10**6))}

        stream = iterate_shuffled_batches(np.arange(100, 130), gather_batch, 4, seed, start, 15)
        return np.array([batch["x"] for batch in stream])

    full_batches = collect_batches(0, 0)
    epochs = full_batches[:, :4].reshape(2, 30)
    assert_array_equal(np.sort(epochs), [np.arange(100, 130)] * 2)
    assert (epochs[0] != epochs[1]).any()
    assert len(set(full_batches[:, 4])) == 15
    assert_array_equal(collect_batches(0, 9), full_batches[9:])
    assert (collect_batches(1, 0)[:, :4].ravel()[:30] != epochs[1]).any()


def test_iterate_shuffled_batches_shard_reads_only_its_rows():
    read_indices = []

    class Table:
        def __getitem__(self, indices):
            read_indices.extend(indices)
            return indices

    def gather_batch(indices, rng):
        return {
            "all": Selection(Table(), indices),
            "some": Selection(Table(), rng.integers(99, size=4)),
        }

    (full_batch,) = iterate_shuffled_batches(
        np.arange(30), gather_batch, 8, 0, 3, 4, Shard(0, 1, 1)
    )
    read_indices.clear()
    (shard_batch,) = iterate_shuffled_batches(
        np.arange(30), gather_batch, 8, 0, 3, 4, Shard(1, 3, 4)
    )
    assert_array_equal(shard_batch["all"], full_batch["all"][2:6])
    assert_array_equal(shard_batch["some"], full_batch["some"][1:3])
    assert len(read_indices) == 6


def test_sample_styles_unequal_domains_are_equally_likely():
    styles = sample_styles([np.zeros(2), np.ones(200)], 1000, np.random.default_rng(0))
    assert 0.45 < styles[:].mean() < 0.55


def test_stylized_images_sample_matches_source_image(tmp_path, monkeypatch):
    monkeypatch.setattr(stylized_images, "SHARD_SIZE", 4)
    for shard, indices in enumerate(stylized_images.split_shards(10)):
        stylized_images.write_shard(tmp_path, shard, 10 * indices[:, None] + np.arange(3), -indices)
    stylized, indices = stylized_images.StylizedImages.load(tmp_path, 10), np.arange(60) % 10
    sampled = stylized.sample(indices, np.random.default_rng(0))[:]
    assert_array_equal(sampled // 10, indices)
    assert set(sampled % 10) == {0, 1, 2}
    assert_array_equal(stylized.logits, -np.arange(10))
