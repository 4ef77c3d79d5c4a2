"""The state that the stages of one run share: its config, its workdir's records, and its data."""

import copy
import functools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from issnet_jax.config.values import get_field_defaults, get_stored_size, select_fingerprinted
from issnet_jax.runtime import distributed
from issnet_jax.stages.objective import select_loss_options
from issnet_jax.stages.run_data import RunData
from issnet_jax.storage.migrations import select_earlier_teacher_fields
from issnet_jax.storage.results import ResultRecord, read_results
from issnet_jax.storage.stage_record import StageRecord
from issnet_jax.storage.workdir import RESULTS_FILE
from issnet_jax.tuning import resolve_precision

log = logging.getLogger(__name__)

# At a constant learning rate a longer run starts as a shorter one does, and so can continue it.
_LENGTH_FIELDS = {"teacher": "teacher.steps", "student": "student.epochs"}


class Run:
    """One config in one workdir.

    Args:
        config: A validated config.
        workdir: The local directory to work in.
        location: The workdir as the user named it, which may be a URL; by default `workdir`.
        model_name: Replaces the path `finetune.model` in the results.
    """

    def __init__(
        self, config: ConfigDict, workdir: Path, location: str | Path = "", model_name: str = ""
    ) -> None:
        self.config, self.workdir, self.model_name = config, workdir, model_name
        self.location = location or workdir
        self.data = RunData(config, workdir)
        self.image_size = int(config.data.image_size)
        self.stored_size = int(get_stored_size(config))
        self.field_defaults = get_field_defaults() | select_loss_options(config, defaults=True)
        self.discarded_stages: tuple[str, ...] = ()  # by `--restart`; their records may be corrupt
        self.overridden_fields: Sequence[str] = ()  # by flags on the command line

    @functools.cached_property
    def precision(self) -> str:
        """The dtype that training computes in.

        The `auto` names keep the dtype that the workdir has used, apart from `discarded_stages`.
        """
        name = self.config.precision
        kept_stages = [stage for stage in _LENGTH_FIELDS if stage not in self.discarded_stages]
        fingerprints = filter(None, [self.get_record(stage).fingerprint for stage in kept_stages])
        if name == "auto-evaluation":
            return next((fingerprint["precision"] for fingerprint in fingerprints), "float32")
        results = self.read_results() if name == "auto" and not self.discarded_stages else []
        if name == "auto" and (records := [*fingerprints, *results]):
            return records[0]["precision"]
        return resolve_precision(name)

    @functools.cached_property
    def evaluation_precision(self) -> str:
        """The dtype that the targets are evaluated in. It differs only for `auto-evaluation`."""
        if self.config.precision != "auto-evaluation":
            return self.precision
        results = self.read_results()
        return results[0]["precision"] if results else resolve_precision(self.config.precision)

    @property
    def shared_fingerprint(self) -> dict[str, Any]:
        """The entries that the fingerprints of the teacher and the student both have."""
        return {"seed": self.config.seed, "precision": self.precision}

    def keep_earlier_teacher(self) -> None:
        """Makes `config` continue a teacher that `small` started before it had `residual`."""
        if "teacher" in self.discarded_stages or not self.config.teacher.residual:
            return
        recorded = self.get_record("teacher").fingerprint
        if fields := select_earlier_teacher_fields(recorded, self.get_fields("teacher")):
            self.config = copy.deepcopy(self.config)
            self.config.update_from_flattened_dict(fields)
            log.info(
                f"{self.location} keeps its teacher, which has teacher.residual=false. To train "
                "a residual one, pass --restart=teacher or use another --workdir."
            )

    def get_record(self, stage: str) -> StageRecord:
        """Returns the workdir's record of the stage named `stage`."""
        can_grow = stage in _LENGTH_FIELDS and self.config[stage].schedule == "constant"
        length_field = _LENGTH_FIELDS[stage] if can_grow else ""
        return StageRecord(self.workdir, stage, length_field, self.field_defaults)

    def get_fields(self, stage: str) -> dict[str, Any]:
        """Returns the config fields in the fingerprint of `stage`, which precedes `finetune`."""
        loss_options = select_loss_options(self.config) if stage == "student" else {}
        return select_fingerprinted(self.config, stage) | loss_options

    def get_changed_fields(self, stage: str) -> dict[str, Any]:
        """Returns those fields of `get_fields` for `stage` that differ from their defaults."""
        fields = self.get_fields(stage)
        return {name: value for name, value in fields.items() if value != self.field_defaults[name]}

    @distributed.run_on_primary
    def read_results(self) -> list[ResultRecord]:
        """Returns the records of the workdir's results.json."""
        return read_results(self.workdir / RESULTS_FILE)
