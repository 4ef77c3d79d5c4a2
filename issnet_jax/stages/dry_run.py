"""Predicts what a job would do, from its config and its workdir's records. It changes neither."""

from issnet_jax.stages.dependencies import describe_length
from issnet_jax.stages.finetune import build_episode_fingerprint
from issnet_jax.stages.jobs import Job
from issnet_jax.stages.run import Run
from issnet_jax.stages.workloads import open_job_records, select_job_stages
from issnet_jax.storage.ownership import validate_workdir_ownership
from issnet_jax.storage.workdir import list_stages_from


def describe_actions(job: Job, restart: str | None = None) -> dict[str, str]:
    """Returns what `job` would do in each of its stages, with `restart` as in `run_job`.

    Raises:
        UserError: The workdir has files of another program, or was started with other fields.
            Changed images are found only by the run itself, which decodes them.
    """
    run = open_job_records(job)
    validate_workdir_ownership(run.workdir)
    run.discarded_stages = list_stages_from(restart) if restart else ()
    run.keep_earlier_teacher()
    stages = select_job_stages(job, run)
    actions: dict[str, str] = {
        stage: _describe_training(run, stage) for stage in ("teacher", "student") if stage in stages
    }
    if "finetune" in stages:
        if not restart:
            run.get_record("finetune").validate_fingerprint(build_episode_fingerprint(run.config))
        methods = ", ".join(job.config.finetune.methods)
        episodes = "every episode" if restart else "the episodes that have no score yet"
        actions["finetune"] = f"evaluate {methods} on {episodes}"
    discarded = [
        stage for stage in run.discarded_stages if run.get_record(stage).directory.exists()
    ]
    return ({"restart": f"discard {', '.join(discarded)}"} if discarded else {}) | actions


def _describe_training(run: Run, stage: str) -> str:
    record, length = run.get_record(stage), describe_length(run.config, stage)
    if stage in run.discarded_stages or not record.fingerprint:
        return f"train for {length}"
    sizes = {"data.image_size": run.image_size, "data.stored_size": run.stored_size}
    fields = run.shared_fingerprint | run.get_fields(stage) | sizes
    fields.pop("teacher.vgg", None)  # a file is identified by its digest, not its path
    return "finished" if record.is_up_to_date(fields) else f"resume, up to {length}"
