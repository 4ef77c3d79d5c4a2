"""Assembles the student's batches."""

import numpy as np
from ml_collections import ConfigDict

from issnet_jax.data.image_cache import CachedImages, Selection
from issnet_jax.data.loaders import Batch, Gather
from issnet_jax.storage.stylized_images import StylizedImages


def count_copies_per_batch(student: ConfigDict) -> int:
    """Returns the number of stylized or plain copies per batch, from the section `student`."""
    has_copies = student.stylized or student.plain_copies
    return student.batch_size // student.stylized_every if has_copies else 0


def build_student_gather(
    student: ConfigDict,
    source: CachedImages,
    stylized_images: StylizedImages | None,
    episodic: bool,
) -> Gather:
    """Returns a function that builds a batch from source indices and a random generator.

    Args:
        student: The config's section `student`.
        source: The source images.
        stylized_images: D_al with the teacher's logits, or None if the student uses neither.
        episodic: Whether each batch is sampled as an episode, of which the indices set only the
            size.
    """
    labels = source.dataset.labels
    indices_by_class = np.split(labels.argsort(kind="stable"), np.bincount(labels).cumsum()[:-1])

    def gather_batch(indices: np.ndarray, rng: np.random.Generator) -> Batch:
        if episodic:
            indices = sample_episode_indices(indices_by_class, student.n_way, len(indices), rng)
        batch = {"images": Selection(source, indices), "labels": Selection(labels, indices)}
        copied_indices = indices[:: student.stylized_every]
        if stylized_images:
            batch["teacher_logits"] = Selection(stylized_images.logits, indices)
            if student.stylized:
                batch["stylized"] = stylized_images.sample(copied_indices, rng)
        if student.plain_copies:
            batch["stylized"] = Selection(source, copied_indices)
        return batch

    return gather_batch


def sample_episode_indices(
    indices_by_class: list[np.ndarray], n_way: int, batch_size: int, rng: np.random.Generator
) -> np.ndarray:
    """Returns `batch_size` image indices that cycle through `n_way` sampled classes.

    `rng` samples from `indices_by_class`. An image repeats only after its class is exhausted.
    """
    class_labels = rng.choice(len(indices_by_class), n_way, replace=False)
    images_per_class = -(-batch_size // n_way)
    columns = [
        np.resize(rng.permutation(indices_by_class[label]), images_per_class)
        for label in class_labels
    ]
    return np.stack(columns, 1).ravel()[:batch_size]
