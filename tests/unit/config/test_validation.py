"""An invalid flag or config field ends the command with one line that names it."""

import pytest

from issnet_jax.main import main


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--config=smal", "Did you mean small?"),
        ("--config=bset:small", "Did you mean best?"),
        ("--config=best:tiny", "Use best or best:small."),
        ("--config=paper:small", "paper has no variants. Leave out :small."),
        ("--config.student.epoch=3", "Did you mean student.epochs?"),
        ("--config.student.epochs=many", "Invalid student.epochs=many: expected a valid number."),
        ("--config.student.epochs=0", "Invalid student.epochs=0: expected a value > 0."),
        ("--config.finetune.n_way=1", "Invalid finetune.n_way=1: expected a value >= 2."),
        ("--config.student.objective=kl+brs", "Did you mean kl+bsr?"),
        ("--config.student.optimizer=adm", "expected 'sgd' or 'adam'. Did you mean adam?"),
        ("--config.student.learning_rate=nan", "learning_rate=nan: expected a finite number"),
        ("--config.student.kl_weight=inf", "kl_weight=inf: expected a finite number"),
        ("--config.student.stylized_every=3", "multiple of student.stylized_every. Try 129"),
        ("--config.student.momentum=9", "Invalid student.momentum=9: expected a value < 1."),
        ("--config.finetune.methods=prototype", "Did you mean prototypes?"),
        ("--config.finetune.n_shot=", "Invalid finetune.n_shot=(): expected at least 1 value"),
        ("--config.finetune.n_shot=1,0", "Invalid finetune.n_shot=0: expected a value >= 1"),
        ("--config.teacher.style_layers=conv1", "Invalid teacher.style_layers=conv1"),
        ("--config.teacher.vgg=random", "it needs data.drawn"),
        ("--config.teacher.vgg=vgg.safetensors", "neither vgg19, vgg16 nor a file"),
        ("--config.extensions.protonet.k=1", "There is no config field extensions.protonet.k"),
        ("--config.data.root=nowhere", "data.source: miniimagenet was not found at nowhere"),
        ("--config.data.root", "needs a value"),
        ("--workdir=s3://bucket/run", "local path or gs://"),
        ("--config.data.root=https://host/data", "expected a local path, or gs://"),
        ("--coordinator=localhost", "HOST:PORT"),
        ("--processes=2", "--coordinator, --processes and --process"),
        ("--config.data.image_size=222", "Try 224"),
        ("--config.teacher.vgg=vgg91", "Did you mean vgg1"),
        ("--restart=all", "invalid choice: 'all'"),
        ("--epochs=3", "Unknown argument --epochs=3"),
    ],
)
def test_main_invalid_flag_prints_one_line(flag, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["--config=paper", flag]) == 1
    error = capsys.readouterr().err
    assert message in error
    assert error.count("\n") == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("c.teacher.step = 1", "Did you mean teacher.steps?"),
        ("c.finetune.n_shot = ('1',)", "Invalid finetune.n_shot='1': expected a valid integer"),
        ("c.student.epochs = None", "Invalid student.epochs=None"),
        ("c.extensions = {'mine': {'k': 1}}", "There is no config field extensions.mine.k"),
    ],
)
def test_main_invalid_config_file_names_field(tmp_path, capsys, line, message):
    lines = ["from issnet_jax.config import defaults", "def get_config():", "  c = defaults()"]
    (tmp_path / "mine.py").write_text("\n".join([*lines, f"  {line}", "  return c"]))
    assert main([f"--config={tmp_path}/mine.py"]) == 1
    assert message in capsys.readouterr().err
