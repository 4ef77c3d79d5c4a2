"""The cases of stage 3."""

import copy
from collections.abc import Iterator, Mapping
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.speed.cases import (
    EPOCHS,
    FINETUNE_BATCH_SIZE,
    FINETUNE_LEARNING_RATE,
    N_QUERY,
    N_WAY,
    Case,
)
from benchmarks.speed.peer import networks
from benchmarks.speed.peer.modes import UsualMode
from benchmarks.speed.peer.training import apply_gradient_step
from benchmarks.speed.timing import PreparedCase


class _Episode:
    """One fine-tune. Its views are precomputed, whereas our side's timing includes them."""

    def __init__(self, mode: UsualMode, arrays: Mapping) -> None:
        backbone = networks.load_variables(networks.build_resnet(), arrays, "backbone")
        head = networks.load_variables(nn.Linear(512, N_WAY), arrays, "head")
        self.model, self._mode = mode.move_to_device(nn.Sequential(backbone, head)), mode
        self.initial_state = copy.deepcopy(self.model.state_dict())
        self._images = mode.convert_images(mode.to_tensor(arrays["images"]))
        self._labels, self._orders = (
            mode.to_tensor(arrays["labels"]),
            mode.to_tensor(arrays["orders"]),
        )
        self._queries = [mode.convert_images(view) for view in mode.to_tensor(arrays["queries"])]
        head_options = {"momentum": 0.9, "dampening": 0.9, "weight_decay": 1e-3}
        groups = [{"params": backbone.parameters()}, {"params": head.parameters(), **head_options}]
        self._optimizer = torch.optim.SGD(groups, FINETUNE_LEARNING_RATE, **mode.optimizer_options)
        self._step = mode.capture_graph(self._step)

    def _step(self, indices: Tensor) -> None:
        images = self._images[indices].contiguous(memory_format=self._mode.memory_format)
        with self._mode.autocast():
            loss = functional.cross_entropy(self.model(images), self._labels[indices])
        apply_gradient_step(loss, self._optimizer)

    def generate_steps(self) -> Iterator[None]:
        """Fits the episode, yielding after each step is launched."""
        self.model.train().load_state_dict(self.initial_state)
        for order in self._orders:
            for indices in order.split(FINETUNE_BATCH_SIZE):
                yield self._step(indices)

    @torch.no_grad()
    def score(self) -> list[int]:
        self.model.eval()
        with self._mode.autocast():
            return sum(self.model(view).softmax(1) for view in self._queries).argmax(1).tolist()


def prepare_finetune(case: Case, mode: UsualMode, arrays: Mapping, directory: Path) -> PreparedCase:
    """Prepares the fine-tune `case` in `mode`, on the `arrays` saved in `directory`."""
    arrays = dict(arrays)  # reads the file once
    episodes = [_Episode(mode, arrays) for _ in range(mode.worker_count)]
    timed_calls = [
        (
            lambda: mode.run_concurrently([episode.generate_steps() for episode in episodes]),
            EPOCHS / len(arrays["orders"]) / len(episodes),
        ),
        (
            lambda: mode.map_items(_Episode.score, episodes),
            N_WAY * N_QUERY / arrays["queries"].shape[1] / len(episodes),
        ),
    ]
    for call, weight in timed_calls:
        with mode.count_flops(weight):
            call()
    initial_state, final_state = episodes[0].initial_state, episodes[0].model.state_dict()
    outputs = {
        "head": (final_state["1.weight"] - initial_state["1.weight"]).T,
        "stem": networks.to_flax_kernel(
            final_state["0.stem.weight"] - initial_state["0.stem.weight"]
        ),
        "variance": final_state["0.block4.norm2.running_var"].clone(),
    }
    return PreparedCase(outputs, timed_calls)


def prepare_embed(case: Case, mode: UsualMode, arrays: Mapping, directory: Path) -> PreparedCase:
    """Prepares the embedding `case` in `mode`, on the `arrays` saved in `directory`.

    The tuned mode runs at our precision.
    """
    mode.uses_bfloat16 = mode.is_tuned and str(arrays["precision"]) == "bfloat16"
    module = {
        "resnet10": networks.build_resnet,
        "resnet18": lambda: networks.build_resnet((2, 2, 2, 2)),
        "resnet50": lambda: networks.build_resnet((3, 4, 6, 3), bottleneck=True),
        "dinov2-small": lambda: networks.Dinov2(class_token_only=mode.is_tuned),
    }[case.name]()
    pixels = torch.from_numpy(arrays["images"])
    batches = pixels.split(int(arrays["batch_size"]))
    module = mode.move_to_device(networks.load_variables(module, arrays, "backbone"))
    model = mode.prepare_for_inference(module)

    @torch.no_grad()
    def embed_batch(batch: Tensor) -> Tensor:
        return model(mode.convert_images(batch.to(mode.device))).clone()

    def call() -> Tensor:
        return torch.cat(mode.map_items(embed_batch, batches)).cpu()

    with mode.count_flops(1 / len(pixels)):
        features = call()
    return PreparedCase({"features": features}, [(call, 1 / len(pixels))])


def _score_prototypes(support: Tensor, queries: Tensor) -> Tensor:
    means = support.unflatten(-2, (N_WAY, -1)).mean(-2)
    return -torch.cdist(queries, means)


def _score_linear(support: Tensor, queries: Tensor) -> Tensor:
    n = support.shape[-2]
    center, eye = support.mean(-2, keepdim=True), torch.eye(n, device=support.device)
    targets = torch.eye(N_WAY, device=support.device).repeat_interleave(n // N_WAY, 0) - 1 / N_WAY
    x = support - center
    penalty = 0.25 * x.square().sum((-2, -1), keepdim=True) / n
    targets = targets.expand(*x.shape[:-1], -1)
    return (queries - center) @ (x.mT @ torch.linalg.solve(x @ x.mT + penalty * eye, targets))


def prepare_frozen(case: Case, mode: UsualMode, arrays: Mapping, directory: Path) -> PreparedCase:
    """Prepares the frozen-feature `case` in `mode`, on the `arrays` saved in `directory`.

    The usual mode loops over episodes. The tuned mode normalizes once, and batches the episodes.
    """
    names = ("features", "support", "query", "query_labels")
    features, *episodes = (mode.to_tensor(arrays[name]) for name in names)
    compute_scores = {"prototypes": _score_prototypes, "linear": _score_linear}[case.name]

    def compute_accuracy(support: Tensor, queries: Tensor, labels: Tensor) -> Tensor:
        return 100 * (compute_scores(support, queries).argmax(-1) == labels).float().mean(-1)

    def evaluate_sequentially() -> list[float]:
        normalize = functional.normalize
        return [
            compute_accuracy(
                normalize(features[support]), normalize(features[query]), labels
            ).item()
            for support, query, labels in zip(*episodes, strict=True)
        ]

    def evaluate_batched() -> list[float]:
        normalized, gather = functional.normalize(features), functional.embedding
        groups = zip(*(x.split(600 if mode.is_gpu else 30) for x in episodes), strict=True)
        return torch.cat(
            [
                compute_accuracy(gather(s, normalized), gather(q, normalized), y)
                for s, q, y in groups
            ]
        ).tolist()

    call, weight = (
        evaluate_batched if mode.is_tuned else evaluate_sequentially,
        1 / len(episodes[0]),
    )
    with mode.count_flops(weight):
        return PreparedCase({"accuracies": call()}, [(call, weight)])
