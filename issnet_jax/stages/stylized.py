"""The end of stage 1: write D_al, and P_A for every source image, once."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from issnet_jax.base.buckets import Mirror, fetch_local_copy, is_url
from issnet_jax.base.errors import UserError
from issnet_jax.base.files import validate_free_space
from issnet_jax.base.hashing import compute_digest, derive_rng
from issnet_jax.base.progress import Progress
from issnet_jax.data.image_cache import Selection
from issnet_jax.models.backbone import compute_weights_digest
from issnet_jax.models.teacher import Style
from issnet_jax.runtime import distributed
from issnet_jax.stages.collapse import validate_stylized_images
from issnet_jax.stages.frozen_teacher import FrozenTeacher, select_indices
from issnet_jax.stages.requirements import count_image_bytes
from issnet_jax.stages.run import Run
from issnet_jax.storage.model_loading import TrainedTeacher, open_teacher
from issnet_jax.storage.stage_record import StageRecord
from issnet_jax.storage.stylized_images import (
    StylizedImages,
    find_missing_shards,
    split_shards,
    write_shard,
)
from issnet_jax.storage.workdir import STAGE_FILE


class TeacherOutputs(NamedTuple):
    """The outputs of stage 1, which are the student's inputs."""

    teacher: TrainedTeacher
    stylized: StylizedImages
    digest: str


class StylizedStage:
    """Writes D_al for `run`.

    `teacher_location` is another workdir, which supplies the teacher and is only read. If it is
    empty, the teacher is that of `run`.
    """

    def __init__(self, run: Run, teacher_location: str) -> None:
        self._run, self._source = run, run.data.request_source()
        self._style_domains = run.data.request_styles()
        self._copy_count: int = run.config.stylized.copies or len(self._style_domains)
        self._teacher, self._teacher_location = None, teacher_location
        if teacher_location:
            workdir = fetch_local_copy(teacher_location, ("teacher/*", f"stylized/{STAGE_FILE}"))
            self._teacher = self._open_teacher(workdir)

    @distributed.run_on_primary
    def validate_disk_space(self, image_count: int) -> None:
        """Raises a `UserError` if the copies of `image_count` source images do not fit on disk."""
        byte_count = count_image_bytes(image_count * self._copy_count, self._run.image_size)
        validate_free_space(
            self._run.workdir, byte_count, f"D_al, with stylized.copies={self._copy_count},"
        )

    def execute(self) -> TeacherOutputs:
        """Returns the teacher and D_al.

        The D_al in the teacher's workdir is reused if it is complete and its fingerprint matches.
        Otherwise D_al is written to this run's workdir.
        """
        teacher = self._teacher or self._open_teacher(self._run.workdir)
        model = teacher.model.clone(precision=self._run.precision)
        teacher = dataclasses.replace(teacher, model=model)
        # Fields at their defaults are omitted, so that a new field does not change the digest.
        fingerprint = {
            **self._run.get_changed_fields("stylized"),
            "stylized.copies": self._copy_count,
            **self._run.data.source_fingerprint,
            **self._run.data.styles_fingerprint,
            "the teacher": compute_weights_digest(teacher.variables),
        }
        digest = compute_digest(fingerprint)
        fingerprint = self._run.get_fields("stylized") | fingerprint
        record = dataclasses.replace(self._run.get_record("stylized"), workdir=teacher.workdir)
        is_reusable = (
            self._teacher_location
            and record.is_finished
            and not record.list_differences(fingerprint)
        )
        if is_reusable:
            fetch_local_copy(self._teacher_location, ("stylized/*",))
        if not is_reusable or self._find_missing_shards(record):
            record = self._run.get_record("stylized")
            distributed.run_on_primary(self._fetch_files)(record)
        if record.begin(fingerprint, force=bool(self._find_missing_shards(record))):
            # The teacher's seed and not this run's, so that students of any seed share one D_al.
            seed = StageRecord(teacher.workdir, "teacher").fingerprint["seed"]
            self._write_shards(teacher, record, derive_rng(seed, "stylized"))
            record.finish()
        self._fetch_files(record)
        stylized = StylizedImages.load(record.directory, len(self._source))
        first_copies = Selection(stylized, self._copy_count * np.arange(len(self._source)))
        validate_stylized_images(teacher.workdir, first_copies, self._source, self._style_domains)
        return TeacherOutputs(teacher, stylized, digest)

    def _fetch_files(self, record: StageRecord) -> None:
        """Updates this process's copy of the files of `stage`, if the workdir is in a bucket."""
        location, patterns = self._run.location, (f"{record.name}/*",)
        if not is_url(location) or record.workdir != self._run.workdir:
            return
        if distributed.is_primary():
            Mirror(str(location), "write").pull(patterns)
        else:
            fetch_local_copy(location, patterns)

    def _open_teacher(self, workdir: Path) -> TrainedTeacher:
        teacher = open_teacher(workdir)
        if teacher.classes != self._source.dataset.classes:
            raise UserError(
                f"The classes of data.source differ from those of the teacher in {workdir}."
            )
        return teacher

    @distributed.run_on_primary
    def _find_missing_shards(self, record: StageRecord) -> list[int]:
        return find_missing_shards(record.directory, len(self._source))

    def _write_shards(
        self, trained_teacher: TrainedTeacher, record: StageRecord, rng: np.random.Generator
    ) -> None:
        """Writes the missing shards: all processes stylize, and the primary process writes."""
        source, shards = self._source, split_shards(len(self._source))
        missing_shards = {shard: shards[shard] for shard in self._find_missing_shards(record)}
        missing_count = sum(map(len, missing_shards.values()))
        self.validate_disk_space(missing_count)
        teacher = FrozenTeacher(
            trained_teacher.model,
            trained_teacher.variables,
            self._run.image_size,
            is_color_only=self._run.config.stylized.method == "color",
        )
        with Progress("D_al", len(source), "image", len(source) - missing_count) as progress:
            styles, style_indices = self._sample_styles(teacher, rng)
            for shard, indices in missing_shards.items():
                images = Selection(source, indices)
                copies = [
                    teacher.stylize(images, select_indices(styles, copy_indices))
                    for copy_indices in style_indices[indices].T
                ]
                if shard == 0:  # before the rest is computed; the last shard may be too small
                    validate_stylized_images(
                        trained_teacher.workdir, copies[0], images, self._style_domains
                    )
                logits = teacher.classify(images)
                distributed.run_on_primary(write_shard)(
                    record.directory, shard, np.stack(copies, 1), logits
                )
                progress.advance(len(indices))

    def _sample_styles(
        self, teacher: FrozenTeacher, rng: np.random.Generator
    ) -> tuple[Style, np.ndarray]:
        """Returns the encoded styles, and the index in them of each copy, [source images, copies].

        An image's copies cycle through the domains, so that none repeats before all have been used.
        """
        domain_sizes = np.array([len(domain) for domain in self._style_domains])
        domain_offsets = domain_sizes.cumsum() - domain_sizes
        domain_orders = rng.permuted(
            np.tile(np.arange(len(domain_sizes)), (len(self._source), 1)), axis=1
        )
        domain_indices = domain_orders[:, np.arange(self._copy_count) % len(domain_sizes)]
        style_indices = domain_offsets[domain_indices] + rng.integers(domain_sizes[domain_indices])

        # Style encoding is independent of the content, so each style image is encoded only once.
        used_indices = np.unique(style_indices)
        indices_by_domain = np.split(used_indices, used_indices.searchsorted(domain_offsets[1:]))
        domain_styles = [
            teacher.encode_styles(Selection(domain, indices - offset))
            for domain, offset, indices in zip(
                self._style_domains, domain_offsets, indices_by_domain, strict=True
            )
            if len(indices)
        ]
        styles = jax.tree.map(lambda *arrays: np.concatenate(arrays), *domain_styles)
        return styles, used_indices.searchsorted(style_indices)
