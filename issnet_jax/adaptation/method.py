"""The interface of a few-shot method."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from issnet_jax.models.backbone import Backbone, Extractor
from issnet_jax.shapes import Features, Labels, Logits
from issnet_jax.steps.added_losses import EpisodeBatch

State = dict[str, Any]  # arrays, or dicts of them. Saved classifiers store it by these names.


class TransductionInputs(NamedTuple):
    """The features of the examples, their labels, and the queries' features in the same space."""

    support: Features
    labels: Labels
    queries: Features


class Method(struct.PyTreeNode):
    """A few-shot method: a pure `fit` and `score`.

    As a pytree it passes any weights to jit as arguments; its other fields are static.

    Attributes:
        n_way: The number of classes.
        version: Identifies the code of an extension in stored results.
        options: An instance of `Options`.
        name: Names it in configs, commands and results.
        Options: A frozen dataclass of its options, each with a type and a default.
        takes: Whether `fit` and `score` receive features, or uint8 images.
        needs: The name of a student loss that must have trained the model.
        min_image_size: The smallest input size that it supports, in pixels.
        classifier_options: Options that are fixed in `FewShotClassifier`.
        inductive_name: The method that `FewShotClassifier` fits and then refines in its place.
        classifier_fallback: A number of examples, and the method that replaces it above that.
            Subclasses inherit neither this nor `inductive_name`.
    """

    n_way: int = struct.field(pytree_node=False)
    version: str = struct.field(pytree_node=False, default="", kw_only=True)
    options: Any = struct.field(pytree_node=False, default=None, kw_only=True)

    name: ClassVar[str]
    Options: ClassVar[type | None] = None
    takes: ClassVar[Literal["features", "images"]] = "features"
    needs: ClassVar[str] = ""
    min_image_size: ClassVar[int] = 0
    classifier_options: ClassVar[Mapping[str, Any]] = {}
    inductive_name: ClassVar[str] = ""
    classifier_fallback: ClassVar[tuple[int, str] | None] = None

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if not hasattr(cls, "name"):
            cls.name = cls.__name__.lower()

    def __post_init__(self) -> None:
        if self.Options and self.options is None:
            object.__setattr__(self, "options", self.Options())

    @classmethod
    def create(cls, n_way: int, backbone: Backbone) -> Self:
        """Returns the method for `n_way` classes. Override it to take weights from `backbone`."""
        return cls(n_way)

    @classmethod
    def from_options(cls, n_way: int, backbone: Backbone, options: Any, target: str) -> Self:
        """Returns the method of `create`, with `options`. Override it to derive fields from them.

        Args:
            n_way: The number of classes.
            backbone: The model that is evaluated.
            options: A validated instance of `Options`, or None if there is no such class.
            target: The name of the target dataset; empty in `FewShotClassifier`.
        """
        method = cls.create(n_way, backbone)
        return method if options is None else method.replace(options=options)

    @property
    def transductive(self) -> bool:
        """Whether a query's scores depend on the other queries."""
        return False

    def settings(self) -> dict[str, Any]:
        """Returns what changes the scores besides `options`, as JSON for the results."""
        return {}

    def get_recorded_options(self) -> dict[str, Any]:
        """Returns the options that identify a result, as JSON."""
        return json.loads(json.dumps(dataclasses.asdict(self.options))) if self.Options else {}

    def recorded_settings(self) -> dict[str, Any]:
        """Returns the `settings` of results.json, by which stored scores are reused."""
        version = {"version": self.version} if self.version else {}
        return self.get_recorded_options() | self.settings() | version

    def extractor(self, backbone: Backbone) -> Extractor:
        """Returns what computes this method's features: by default `backbone` itself."""
        return backbone

    def variants(self) -> tuple["Method", ...]:
        """Returns the methods to report from one `fit` of this one. They differ only in `score`."""
        return (self,)

    def footprint(self, n_support: int) -> tuple[int, int]:
        """Returns the bytes that a fit on `n_support` images holds, and the pixels of one batch.

        Only a method that takes images needs it.
        """
        raise NotImplementedError

    def fit(self, support: Array, labels: Labels, key: Array) -> State:
        """Returns the state that `score` needs, for one episode.

        Args:
            support: [examples, d] features, or [examples, height, width, 3] uint8 images.
            labels: [examples] integers below `n_way`.
            key: A random key.
        """
        raise NotImplementedError

    def score(self, state: State, queries: Array) -> Logits:
        """Returns [queries, n_way] scores of `queries`, from the `state` that `fit` returned.

        They are log-probabilities, up to a factor and an offset for each query.
        """
        raise NotImplementedError

    def prepare_transduction(self, state: State, queries: Array) -> TransductionInputs | None:
        """Returns what `refine_logits` takes, from `state` and `queries`; None if it has none.

        With None, a transductive `FewShotClassifier` refines on unit-length features.
        """
        return None

    def solve(self, episode: EpisodeBatch, key: Array) -> Logits:
        """Returns the scores of the queries of `episode`, after a fit with the random `key`."""
        return self.score(self.fit(episode.support, episode.support_labels, key), episode.queries)


def fit_with_seed(method: Method, support: Array, labels: Labels, seed: Array) -> State:
    """Returns the state of `method` on `support` and `labels`, with the key of integer `seed`."""
    return method.fit(support, labels, jax.random.key(seed))


def predict_labels(method: Method, state: State, queries: Array) -> Array:
    """Returns the [variants, queries] labels that `method` and `state` predict for `queries`.

    They are all -1 for a variant whose scores are not finite.
    """
    scores = [variant.score(state, queries) for variant in method.variants()]
    return jnp.stack([jnp.where(jnp.isfinite(s).all(), s.argmax(-1), -1) for s in scores])
