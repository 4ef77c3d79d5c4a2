"""The cases of stages 1 and 2."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.speed.cases import Case
from benchmarks.speed.peer import inputs, networks
from benchmarks.speed.peer.modes import UsualMode
from benchmarks.speed.timing import PreparedCase


def apply_gradient_step(loss: Tensor, optimizer: torch.optim.Optimizer) -> None:
    """Backpropagates `loss`, and steps `optimizer`."""
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _create_timed_calls(mode: UsualMode, step: Callable[[], dict], batch_size: int) -> list:
    step_count = 30 if mode.is_gpu else 1

    def call() -> None:
        for _ in range(step_count):
            loss = step()["loss"]
            if not mode.is_tuned:
                loss.item()  # for the log
        loss.item()

    if mode.is_gpu:
        call()  # which captures and compiles
    return [(call, 1 / (step_count * batch_size))]


def prepare_student(case: Case, mode: UsualMode, arrays: Mapping, directory: Path) -> PreparedCase:
    """Prepares the student `case` in `mode`, on the `arrays` saved in `directory`."""
    labels, teacher_logits = (
        mode.to_tensor(arrays["labels"]),
        mode.to_tensor(arrays["teacher_logits"]),
    )
    directories = [directory / "source", directory / "styles"]  # the second stands for D_al
    batches = inputs.iterate_batches(mode, directories, case.image_size, len(labels), augment=True)
    model = nn.ModuleDict({"backbone": networks.build_resnet(), "classifier": nn.Linear(512, 64)})
    model = mode.move_to_device(networks.load_variables(model, arrays, "student"))
    optimizer = torch.optim.SGD(
        model.parameters(), 1e-3, momentum=0.9, weight_decay=5e-4, **mode.optimizer_options
    )
    backbone = mode.compile_function(model.backbone)

    def step(images: Tensor) -> dict[str, Tensor]:
        with mode.autocast():
            features = backbone(images).float().chunk(2)
        logits = [model.classifier(half) for half in features]
        ce = sum(functional.cross_entropy(half, labels) for half in logits)
        # The squared singular values sum to the squared features.
        values = features if mode.is_tuned else [torch.linalg.svdvals(half) for half in features]
        spectral = sum(half.square().sum() for half in values)
        kl = functional.kl_div(
            logits[0].log_softmax(1), teacher_logits.softmax(1), reduction="batchmean"
        )
        apply_gradient_step(loss := kl + 0.05 * (ce + 1e-3 * spectral), optimizer)
        return {"ce": ce, "spectral": spectral, "kl": kl, "loss": loss}

    with mode.count_flops(1 / len(labels)):
        outputs = step(mode.convert_images(mode.to_tensor(arrays["images"])))
    outputs["stem"] = networks.to_flax_kernel(
        optimizer.state[model.backbone.stem.weight]["momentum_buffer"]
    )
    return PreparedCase(
        outputs, _create_timed_calls(mode, lambda: step(torch.cat(next(batches))), len(labels))
    )


def _compute_gram_matrix(x: Tensor) -> Tensor:
    return (x.flatten(2) @ x.flatten(2).mT).float() / x[0].numel()


def prepare_teacher(case: Case, mode: UsualMode, arrays: Mapping, directory: Path) -> PreparedCase:
    """Prepares the teacher `case` in `mode`, on the `arrays` saved in `directory`."""
    labels = mode.to_tensor(arrays["labels"])
    batches = inputs.iterate_batches(
        mode, [directory / "source", directory / "styles"], case.image_size, len(labels)
    )
    model = mode.move_to_device(networks.Teacher(arrays))
    vgg = mode.move_to_device(
        networks.load_variables(networks.VGG19(), arrays, "vgg")
    ).requires_grad_(False)
    options = mode.optimizer_options | {"capturable": mode.is_tuned and mode.is_gpu}
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, **options)
    perceptual_layers, style_layers = (
        arrays[f"{term}_layers"].tolist() for term in ("perceptual", "style")
    )
    weights = [float(arrays[f"{term}_weight"]) for term in ("perceptual", "style")]

    def step(content: Tensor, styles: Tensor) -> dict[str, Tensor]:
        with mode.autocast():
            stylized_features, _ = model.encode(content, model.encode(styles)[1])
            logits = model.classifier(torch.cat([stylized_features, model.encode(content)[0]]))
            ce = functional.cross_entropy(logits, labels.repeat(2))
            results = vgg(model.decode(stylized_features), perceptual_layers + style_layers)
            pairs = zip(results, vgg(content, perceptual_layers), strict=False)
            perceptual = sum(functional.l1_loss(*pair) for pair in pairs)
            pairs = zip(results[len(perceptual_layers) :], vgg(styles, style_layers), strict=True)
            style_loss = sum(functional.l1_loss(*map(_compute_gram_matrix, pair)) for pair in pairs)
        apply_gradient_step(
            loss := ce + weights[0] * perceptual + weights[1] * style_loss, optimizer
        )
        losses = {"ce": ce, "perceptual": perceptual, "style": style_loss, "loss": loss}
        return {name: term.detach() for name, term in losses.items()}

    step = mode.capture_graph(step)
    with mode.count_flops(1 / len(labels)):
        outputs = step(
            *(mode.convert_images(mode.to_tensor(arrays[name])) for name in ("images", "styles"))
        )
    outputs["stem"] = networks.to_flax_kernel(optimizer.state[model.encoder.stem.weight]["exp_avg"])
    return PreparedCase(
        outputs, _create_timed_calls(mode, lambda: step(*next(batches)), len(labels))
    )


def prepare_stylize(case: Case, mode: UsualMode, arrays: Mapping, directory: Path) -> PreparedCase:
    """Prepares the stylization `case` in `mode`, on the `arrays` saved in `directory`.

    The usual mode reads and writes JPEGs, and the tuned mode writes one array.
    """
    pixels, batch_size = mode.to_tensor(arrays["images"]), int(arrays["batch_size"])
    batches = inputs.iterate_batches(mode, [directory / "source"], case.image_size, batch_size)
    model = mode.move_to_device(networks.Teacher(arrays)).eval().requires_grad_(False)
    layers = [arrays[f"styles/{layer}"] for layer in range(len(model.encoder))]
    moments = [mode.to_tensor(layer).permute(0, 1, 4, 2, 3) for layer in layers]

    @mode.capture_graph
    def stylize_batch(images: Tensor, *moments: Tensor) -> Tensor:
        with mode.autocast():
            copies = model.decode(model.encode(images, moments)[0])
        return (255 * copies.float()).round().byte().permute(0, 2, 3, 1)

    def call(
        next_batch: Callable[[slice], Tensor] = lambda indices: next(batches)[0],
    ) -> np.ndarray:
        slices = [slice(start, start + batch_size) for start in range(0, len(pixels), batch_size)]
        batch_arguments = [
            (next_batch(indices), *(x[:, indices] for x in moments)) for indices in slices
        ]
        results = mode.map_items(lambda arguments: stylize_batch(*arguments).cpu(), batch_arguments)
        copies = torch.cat(results).numpy()
        if mode.is_tuned:
            np.save(directory / "copies.npy", copies)
        else:
            for index, copy in enumerate(copies):
                Image.fromarray(copy).save(directory / f"copy{index}.jpeg", quality=95)
        return copies

    with mode.count_flops(1 / len(pixels)):
        copies = call(lambda indices: mode.convert_images(pixels[indices]))
    return PreparedCase({"copies": copies - 127.5}, [(call, 1 / len(pixels))])
