"""The smallest real training run: a line fitted by SGD."""

import jax.numpy as jnp
import numpy as np

from issnet_jax.data.image_cache import Selection
from issnet_jax.steps.optimizers import sgd
from issnet_jax.steps.state import TrainState, apply_gradient_step
from issnet_jax.training.step_program import TrainingSpec

OPTIMIZER = sgd(0.05, momentum=0.8, weight_decay=0)
_TABLE = np.append(np.random.default_rng(0).normal(size=100), np.nan).astype(np.float32)
NAN_BATCH = Selection(_TABLE, np.full(4, 100))


def select_batch(step):
    return Selection(_TABLE, np.random.default_rng(step).integers(100, size=4))


def list_saved_steps(directory):
    return sorted(int(path.name) for path in directory.glob("checkpoints/*"))


def _apply_step(state, batch, slope):
    def compute_loss(variables):
        return {"loss": jnp.square((variables["params"]["slope"] - slope) * batch["x"]).mean()}, {}

    return apply_gradient_step(state, compute_loss, OPTIMIZER)


def create_training(directory, select_batch=select_batch):
    def iterate_batches(start, stop, shard):
        return (
            {"x": shard.select_rows(x) if shard else x}
            for x in map(select_batch, range(start, stop))
        )

    return TrainingSpec(
        name="line",
        directory=directory,
        create_initial_state=lambda: TrainState.create(
            {"params": {"slope": jnp.zeros(1)}}, OPTIMIZER
        ),
        step=_apply_step,
        constants=np.float32(3),
        iterate_batches=iterate_batches,
        batch_size=4,
        steps=60,
        checkpoint_every=20,
        evaluate=lambda step, variables: {"slope": float(variables["params"]["slope"][0])},
    )
