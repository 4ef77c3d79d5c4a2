"""Settings and fixtures that all tests share."""

import os
import shutil
import sys
from pathlib import Path

import jax
import pytest

from issnet_jax import FewShotClassifier, extensions, tuning
from issnet_jax.main import main
from issnet_jax.ops.cpu import convolution
from tests.support import inputs, plugins, small_programs, torch_files
from tests.support.fake_bucket import FakeBuckets
from tests.support.runs import build_arguments

jax.config.update("jax_default_matmul_precision", "highest")  # accelerators default to less
# Most tests are nearly all compilation. The demo runs optimized, in a subprocess.
jax.config.update("jax_disable_most_optimizations", jax.default_backend() == "cpu")
small_programs.shrink_programs()
os.environ["HF_HUB_OFFLINE"] = "1"
FAKE_BUCKETS = FakeBuckets()
FAKE_BUCKETS.redirect_clients()


@pytest.fixture(scope="session", autouse=True)
def private_caches(tmp_path_factory):
    os.environ["ISSNET_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    # Many tests run the same tiny steps, which then compile once for all of xdist's workers.
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root
    jax.config.update("jax_compilation_cache_dir", str(root / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


@pytest.fixture
def gcs_server(tmp_path, monkeypatch):
    """Serves `tmp_path`/bucket as gs://bucket, to a client with an empty cache."""
    monkeypatch.setenv("ISSNET_CACHE", str(tmp_path / "cache"))
    (tmp_path / "bucket").mkdir()
    FAKE_BUCKETS.reset(tmp_path)
    yield FAKE_BUCKETS
    FAKE_BUCKETS.reset(None)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("ISSNET_TEST_DATA"):
        pytest.skip("needs the real images and reference values, in $ISSNET_TEST_DATA")
    return Path(os.environ["ISSNET_TEST_DATA"])


@pytest.fixture(scope="session")
def tiny_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("tiny")
    inputs.write_benchmark(root)
    return root


@pytest.fixture(scope="session")
def finished(tiny_root, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("finished")
    assert main(build_arguments(tiny_root, workdir)) == 0
    return workdir


@pytest.fixture(scope="module")
def accelerator_path(finished):
    """Forces a CPU onto that path. It requests `finished`, so that other tests never get it so."""
    jax.clear_caches()  # jit caches the implementations that it lowered
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ISSNET_FORCE_ACCELERATOR_PATH", "1")
        patch.setattr(tuning, "select_steps_per_dispatch", lambda batch_bytes: 2)
        yield
    jax.clear_caches()


@pytest.fixture(scope="module")
def cpu_forms():
    """Restores the CPU's own convolutions at every width."""
    jax.clear_caches()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(convolution, "_convolve_float32", small_programs.convolve_cpu_forms)
        yield
    jax.clear_caches()


@pytest.fixture
def workdir(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


@pytest.fixture
def issnet(tiny_root, capsys):
    """Runs the command, checks its status, and returns all that it printed."""

    def run_command(workdir, *flags, status=0):
        code = main(build_arguments(tiny_root, workdir, *flags))
        printed = "".join(capsys.readouterr())
        assert code == status, printed
        return printed

    return run_command


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """A model that brings a small input size: a saved classifier on a tiny ResNet."""
    directory = tmp_path_factory.mktemp("model")
    torch_files.write_resnet(directory / "net.safetensors")
    classifier = FewShotClassifier(directory / "net.safetensors", image_size=36, folds=0)
    classifier.fit(inputs.create_pixels(2, 36), [0, 1]).save(directory)
    return directory


@pytest.fixture
def plugin_directory(tmp_path, monkeypatch):
    """$ISSNET_EXTENSIONS, with the method `constant` and the loss `offset`."""
    directory = tmp_path / "plugins"
    directory.mkdir()
    (directory / "constant.py").write_text(plugins.METHOD_SOURCE)
    (directory / "offset.py").write_text(plugins.LOSS_SOURCE)
    monkeypatch.setenv("ISSNET_EXTENSIONS", str(directory))
    monkeypatch.setattr(extensions, "__path__", list(extensions.__path__))
    yield directory
    for path in directory.glob("*.py"):
        sys.modules.pop(f"{extensions.__name__}.{path.stem}", None)
        vars(extensions).pop(path.stem, None)
