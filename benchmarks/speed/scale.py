"""Time and memory of whole commands, on files generated in a temporary directory. Linux only.

python -m benchmarks.speed.scale commands             common commands, with cold and warm caches
python -m benchmarks.speed.scale shapes               untuned sizes, ways and shots
python -m benchmarks.speed.scale growth               ten times the episodes, and the queries
python -m benchmarks.speed.scale cache [COUNT...]     `issnet prepare` on images of 64 px
python -m benchmarks.speed.scale photos [COUNT...]    `issnet classify` on photos of 12 megapixels
"""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.speed.synthetic_images import create_jpegs, write_dataset

ISSNET_COMMAND = ("-m", "issnet_jax.main")
NO_TEACHER_FIELDS = ("student.objective=bsr", "student.stylized=false")
CLASSIFY_SCRIPT = """
from pathlib import Path
import issnet_jax
{}
examples, images = (sorted(Path(name).glob("*/*")) for name in ("support", "images"))
classifier = issnet_jax.FewShotClassifier(cache=False)
classifier.fit(examples, [path.parent.name for path in examples]).predict(images)
"""


def time_command(label: str, directory: Path, *arguments: str) -> None:
    """Runs Python with `arguments` in `directory`.

    Unless `label` is empty, prints a row with the duration and the peak memory, excluding mapped
    files.
    """
    start, peak_kilobytes = time.perf_counter(), 0
    process = subprocess.Popen(
        [sys.executable, *arguments],
        cwd=directory,
        env=os.environ | {"ISSNET_CACHE": str(directory / "cache")},
        stdout=sys.stderr,
    )
    while process.poll() is None:
        with contextlib.suppress(OSError, IndexError):  # the process has just exited
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak_kilobytes = max(peak_kilobytes, int(re.findall(r"RssAnon:\s*(\d+)", status)[0]))
        time.sleep(0.02)
    if process.returncode:
        sys.exit(f"{' '.join(arguments)} failed with exit status {process.returncode}.")
    if label:
        print(
            f"| {label} | {time.perf_counter() - start:.1f} | {peak_kilobytes * 1024 / 1e9:.2f} |",
            flush=True,
        )


def time_small_config(label: str, directory: Path, workdir: str, *fields: str) -> None:
    """Times the config `small` with the overrides `fields`, from an empty compilation cache.

    It runs in `workdir` under `directory`, and its row is named `label`.
    """
    for compilation_cache in directory.glob("cache/compiled-*"):
        shutil.rmtree(compilation_cache)
    flags = [f"--config.{field}" for field in ("data.root=.", *fields)]
    time_command(
        label, directory, *ISSNET_COMMAND, "--config=small", f"--workdir={workdir}", *flags
    )


def measure_commands(directory: Path) -> None:
    """Times common commands in `directory`, with cold and warm caches."""
    for name, file_count, class_count in (
        ("support", 50, 10),
        ("images", 200, 1),
        ("many", 32_000, 64),
    ):
        write_dataset(directory / name, file_count, class_count, create_jpegs(64, 64))
    time_command("`issnet --help`", directory, *ISSNET_COMMAND, "--help")
    time_command("`issnet inspect`, 32,000 images", directory, *ISSNET_COMMAND, "inspect", "many")
    for row_label in ("`issnet classify`, 50 examples and 200 images", "the same again"):
        time_command(row_label, directory, *ISSNET_COMMAND, "classify", "support", "images")
    time_command(
        "the same from Python, without the cache of features",
        directory,
        "-c",
        CLASSIFY_SCRIPT.format(""),
    )
    time_command(
        "and after `tune_process()`",
        directory,
        "-c",
        CLASSIFY_SCRIPT.format("issnet_jax.tune_process()"),
    )
    demo = (*ISSNET_COMMAND, "--config=demo")
    time_command("`issnet --config=demo`", directory, *demo)
    time_command("the same again: all is done", directory, *demo)
    time_command("resumed for 4 more episodes", directory, *demo, "--config.finetune.n_episodes=34")
    time_command("in a new workdir: all is compiled", directory, *demo, "--workdir=second")


def train_student(label: str, directory: Path, image_size: int, image_count: int) -> str:
    """Times one epoch on `image_count` images of `image_size` in `directory`, as the row `label`.

    Returns the override that evaluates this student.
    """
    if not (directory / "source").exists():
        write_dataset(directory / "source", 3200, 64, create_jpegs(64, 64))
        write_dataset(directory / "styles/one", 64, 1, create_jpegs(64, 64))
        write_dataset(directory / "targets/one", 20 * 160, 20, create_jpegs(64, 64))
    fields = [
        f"data.image_size={image_size}",
        "student.epochs=1",
        f"data.max_per_class={image_count // 64}",
    ]
    time_small_config(
        label, directory, f"student{image_size}", "stages=student", *NO_TEACHER_FIELDS, *fields
    )
    return f"finetune.model=student{image_size}"


def measure_shapes(directory: Path) -> None:
    """Times untuned image sizes, ways and shots in `directory`.

    Every fine-tune trains on 2,000 images per episode, so the rows are comparable.
    """
    models = {
        image_size: train_student(
            f"student, 25 steps, {image_size} px", directory, image_size, 3200
        )
        for image_size in (64, 75, 84)
    }
    for image_size in (64, 84):
        fields = ["stages=teacher", "teacher.steps=50", "teacher.classifier_steps=0"]
        label = f"teacher, 50 steps, and 3,200 images of D_al, {image_size} px"
        time_small_config(
            label, directory, f"teacher{image_size}", f"data.image_size={image_size}", *fields
        )
    tasks = [(64, 5, 5), (75, 5, 5), (84, 5, 5), (64, 20, 5), (64, 5, 20), (64, 5, 50)]
    for index, (image_size, n_way, n_shot) in enumerate(tasks):
        fields = {"n_way": n_way, "n_shot": n_shot, "epochs": 2000 // (n_way * n_shot)}
        fields |= {"methods": "finetune,linear", "n_episodes": 2, "augment": False}
        label = f"2 episodes, {image_size} px, {n_way} ways, {n_shot} shots"
        time_small_config(
            label,
            directory,
            f"run{index}",
            models[image_size],
            *(f"finetune.{k}={v}" for k, v in fields.items()),
        )


def measure_growth(directory: Path) -> None:
    """Times evaluations in `directory` with ten times the episodes, and ten times the queries."""
    model = train_student("", directory, 64, 128)
    for methods, base_count, extra_fields in (
        ("prototypes,linear", 600, ()),
        ("finetune", 4, ("epochs=2",)),
    ):
        for episode_count, query_count in (
            (base_count, 15),
            (10 * base_count, 15),
            (base_count, 150),
        ):
            fields = [
                f"methods={methods}",
                f"n_episodes={episode_count}",
                f"n_query={query_count}",
                *extra_fields,
            ]
            label = f"`{methods}`, {episode_count:,} episodes, {query_count} queries a class"
            flags = [f"finetune.{field}" for field in ("n_shot=5", *fields)]
            time_small_config(label, directory, f"run{episode_count}-{query_count}", model, *flags)


def measure_cache(directory: Path, file_count: int) -> None:
    """Times `issnet prepare` twice on `file_count` small images in `directory`."""
    write_dataset(directory / "source", file_count, 64, create_jpegs(64, 64))
    fields = ["data.root=.", "data.source=source", "data.image_size=64", *NO_TEACHER_FIELDS]
    command = ["prepare", "--config=student", *(f"--config.{field}" for field in fields)]
    for start in ("first", "second"):
        time_command(f"{file_count:,} images, {start} start", directory, *ISSNET_COMMAND, *command)


def measure_photos(directory: Path, file_count: int) -> None:
    """Times `issnet classify` on `file_count` photos in `directory`, then with more examples."""
    contents, command = create_jpegs(4000, 3000), (*ISSNET_COMMAND, "classify", "support", "images")
    write_dataset(directory / "images", file_count, 1, contents)
    write_dataset(directory / "support", 25, 5, contents)
    time_command(f"{file_count:,} photos", directory, *command)
    write_dataset(directory / "support/class0", 3, 1, contents)
    time_command("again, with three more examples", directory, *command)


if __name__ == "__main__":
    benchmarks = {
        "commands": measure_commands,
        "shapes": measure_shapes,
        "growth": measure_growth,
        "cache": measure_cache,
        "photos": measure_photos,
    }
    if len(sys.argv) < 2 or sys.argv[1] not in benchmarks:
        sys.exit(__doc__)
    counts = sys.argv[2:] or {"cache": [32_000, 320_000], "photos": [5000]}.get(sys.argv[1], [])
    print("| work | seconds | GB |\n|---|---|---|")
    for arguments in [[int(file_count)] for file_count in counts] or [[]]:
        with tempfile.TemporaryDirectory() as root:
            benchmarks[sys.argv[1]](Path(root), *arguments)
