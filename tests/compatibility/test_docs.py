"""Runs the manual's commands and snippets as printed, and compares its reference with the code."""

import csv
import dataclasses
import inspect
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest

import issnet_jax
from issnet_jax import configs, extensions
from issnet_jax.configs import demo
from issnet_jax.main import main
from issnet_jax.models import architectures
from tests.support import inputs, tiny_config, torch_files
from tests.support.paths import DOCS_DIRECTORY, PROJECT_DIRECTORY
from tests.support.runs import load_metrics, load_results

# A code block, with the file to save it as if the line before it is only "`PATH`:".
CODE_BLOCK_PATTERN = re.compile(r"(?ms)(?:^`([\w/.]+)`:\n\n)?^```(sh|python)\n(.*?)^```")
DEMO_TARGET = "runs/demo/drawn/targets/orchid"
DEMO_VALIDATION = "runs/demo/drawn/validation"
REDUCED_STUDY_SOURCE = """
from issnet_jax.config import study_section
from issnet_jax.configs import study

def get_config(size):
    config = study.get_config(size)
    names = ("kl+bsr", "nearest", "consistency")
    config.study = study_section({name: config.study.variants[name] for name in names})
    config.finetune.methods = ("prototypes",)
    return config
"""


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def user_files(working_directory, finished, tiny_root, tmp_path, monkeypatch):
    """The files that the guides assume, with tiny networks instead of the hub's."""
    shutil.copytree(finished, "runs/small")
    shutil.copytree(tiny_root, "data", ignore=shutil.ignore_patterns("validation"))
    shutil.copytree(inputs.write_class_directories(Path("support")) / "class 0", "images")
    inputs.write_class_directories(Path("data/targets/mine"), classes=5, images=20)
    torch_files.mock_hub(monkeypatch, tmp_path, image_size=42)


@pytest.fixture
def tiny_demo(working_directory, finished, tiny_root, tmp_path, monkeypatch):
    """Replaces `demo` with the finished tiny run, and reduces `study:demo` to three variants."""

    def get_config():
        config = tiny_config.get_config()
        config.data.update(root=str(tiny_root), targets=(str(tmp_path / DEMO_TARGET),))
        config.data.validation = str(tmp_path / DEMO_VALIDATION)
        config.teacher.vgg = str(tiny_root / "vgg.safetensors")
        return config

    shutil.copytree(finished, "runs/demo")
    inputs.write_class_directories(Path(DEMO_TARGET), classes=5, images=20)
    inputs.write_class_directories(Path(DEMO_VALIDATION), images=8, seed=1)
    Path("demo.py").write_text("from issnet_jax.configs.demo import get_config")
    Path("study.py").write_text(REDUCED_STUDY_SOURCE)
    config_files = {name: tmp_path / f"{name}.py" for name in ("demo", "study")}
    monkeypatch.setattr(demo, "get_config", get_config)
    monkeypatch.setattr(configs, "list_named_configs", lambda: config_files)


@pytest.fixture
def isolated_imports(tmp_path, monkeypatch):
    """Makes `tmp_path` importable, and afterward unloads the modules that came from it."""
    monkeypatch.syspath_prepend(tmp_path)
    for package in (extensions, architectures):
        monkeypatch.setattr(package, "__path__", list(package.__path__))
    yield
    for name in list(sys.modules):
        parent_name, _, basename = name.rpartition(".")
        if basename in ("my_extensions", "nearest", "consistency", "patchnet") and (
            parent_name in ("", "my_extensions", extensions.__name__, architectures.__name__)
        ):
            del sys.modules[name]


def run_shell_block(code, monkeypatch):
    for line in code.replace("\\\n", " ").splitlines():
        match shlex.split(line, comments=True):
            case ["issnet", *arguments]:
                assert main(arguments) == 0, line
            case ["mkdir", directory]:
                Path(directory).mkdir()
            case ["export", assignment]:
                monkeypatch.setenv(*assignment.split("="))
            case words:
                assert not words, line


def run_page(path, monkeypatch, languages=("sh", "python")):
    """Runs the code blocks of the page at `path`, and returns the globals of the Python ones."""
    blocks = CODE_BLOCK_PATTERN.findall(path.read_text())
    assert {language for _, language, _ in blocks} >= set(languages)
    namespace = {}
    for filename, language, code in blocks:
        if filename:
            Path(filename).parent.mkdir(exist_ok=True)
            Path(filename).write_text(code)
        elif language == "python":
            exec(code, namespace)
        elif language in languages:
            run_shell_block(code, monkeypatch)
    return namespace


@pytest.mark.parametrize("page", ["classify.md", "models.md"])
def test_guide_code_blocks_run(page, user_files, monkeypatch):
    run_page(DOCS_DIRECTORY / page, monkeypatch)


def test_readme_python_example_runs(user_files, monkeypatch):
    namespace = run_page(PROJECT_DIRECTORY / "README.md", monkeypatch, ["python"])
    assert len(namespace["result"].episodes) == 600


def test_api_reference_example_runs(tiny_demo, monkeypatch):
    namespace = run_page(DOCS_DIRECTORY / "api.md", monkeypatch, ["python"])
    assert (namespace["record"]["target"], namespace["result"].method) == ("orchid", "linear")


def test_extending_guide_extensions_reach_results_and_report(
    tiny_demo, isolated_imports, monkeypatch
):
    namespace = run_page(DOCS_DIRECTORY / "extending.md", monkeypatch)
    assert namespace["result"].settings == {"k": 3}
    for workdir, k in (("demo", 3), ("compare_k/seed-0/k1", 1), ("compare_k/seed-0/k3", 3)):
        records = load_results(Path("runs", workdir))
        assert [r["settings"]["k"] for r in records if r["method"] == "nearest"] == [k]
    assert main(["report", "runs/study-demo", "--out=report.csv"]) == 0
    with open("report.csv") as file:
        rows = {(r["kind"], r["model"], r["method"].split()[0]) for r in csv.DictReader(file)}
    for kind in ("accuracy", "difference"):
        assert {(kind, "kl+bsr", "nearest"), (kind, "consistency", "prototypes")} <= rows
    assert load_metrics(Path("runs/study-demo/seed-0/consistency/student"))[0]["consistency"] > 0


@pytest.mark.parametrize("name", issnet_jax.__all__)
def test_api_reference_section_names_every_parameter(name):
    page = (DOCS_DIRECTORY / "api.md").read_text()
    (section,) = re.findall(rf"(?ms)^#+ `{name}`$(.*?)(?=^#|\Z)", page)
    documented = set(re.findall(r"\w+", " ".join(re.findall(r"`(.*?)`", section))))
    value = getattr(issnet_jax, name)
    expected = set()
    if name == "FewShotClassifier":
        members = {
            key: getattr(value, key) for key in vars(value) if not key.startswith(("_", "set_"))
        }
        functions = [value, *filter(inspect.isroutine, members.values())]
        expected = {*members, *(p for f in functions for p in inspect.signature(f).parameters)}
    elif name == "EvaluationResult":
        expected = {field.name for field in dataclasses.fields(value)}
    elif inspect.isfunction(value):
        expected = set(inspect.signature(value).parameters)
    assert expected - {"self"} <= documented


def test_config_field_tables_match_schema():
    script = runpy.run_path(str(PROJECT_DIRECTORY / "scripts/render_config_fields.py"))
    page = (DOCS_DIRECTORY / "configs.md").read_text()
    assert page == script["render_page"](page), "Run python scripts/render_config_fields.py."


def test_relative_links_resolve_to_files_and_headings():
    broken_links = []
    for page in [*PROJECT_DIRECTORY.glob("*.md"), *DOCS_DIRECTORY.glob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken_links.append(f"{page.name}: {path}#{anchor}")
    assert not broken_links


def list_anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
