"""Few-shot methods, student losses and study variants by name, built in or not."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from issnet_jax import adaptation, extensions
from issnet_jax.adaptation.best import Best
from issnet_jax.adaptation.best_transductive import BestTransductive
from issnet_jax.adaptation.finetune_protocols import AutoFineTune
from issnet_jax.adaptation.linear import Linear
from issnet_jax.adaptation.method import Method
from issnet_jax.adaptation.prototypes import Prototypes
from issnet_jax.base.errors import UserError, suggest_name
from issnet_jax.base.fields import build_options
from issnet_jax.base.hashing import compute_digest
from issnet_jax.base.source_digests import compute_import_digests, compute_source_digest
from issnet_jax.models.backbone import Backbone
from issnet_jax.plugins import find_plugins, import_plugin
from issnet_jax.steps.added_losses import StudentLoss

type MethodSpec = str | type[Method]

PAPER_TERMS = ("kl", "ce", "bsr")
_PAPER_OBJECTIVES = ("ce", "bsr", "kl+ce", "kl+bsr")
BUILTIN_METHODS = {
    cls.name: cls for cls in (AutoFineTune, Prototypes, Linear, Best, BestTransductive)
}


@dataclasses.dataclass(frozen=True)
class Component:
    """What is registered under one name.

    Attributes:
        method: Its few-shot method.
        loss: Its term of the student's loss.
        variant: Changes a config into its variant of the study.
        code_version: The `VERSION` of its module, or else a digest of the file. Empty if built in.
        imports_digest: A digest of the user's modules that it imports; empty with a `VERSION`.
    """

    method: type[Method] | None = None
    loss: type[StudentLoss] | None = None
    variant: Callable[[Any], None] | None = None
    code_version: str = ""
    imports_digest: str = ""

    @property
    def version(self) -> str:
        """Changes with any edit of the code, so that stale results are never reused."""
        if not self.imports_digest:
            return self.code_version
        return compute_digest(self.code_version, self.imports_digest)


def list_names() -> list[str]:
    """Returns every registered name: the built-in methods, and then the extensions, sorted."""
    return list(BUILTIN_METHODS | find_plugins())


def load_component(name: str) -> Component:
    """Returns the component `name`, which is empty if nothing has that name."""
    builtin_method, candidates = BUILTIN_METHODS.get(name), find_plugins().get(name)
    if not candidates:
        return Component(builtin_method)
    module = import_plugin(name, candidates)
    method, loss = _find_subclass(module, Method), _find_subclass(module, StudentLoss)
    variant = getattr(module, "variant", None)
    if builtin_method and (method or loss):
        raise UserError(f"{module.__file__}: {name} is a built-in method. Rename the extension.")
    if builtin_method:
        return Component(builtin_method, variant=variant)
    if method and method.name != name:
        raise UserError(f'{module.__file__}: {method.__name__} needs the line name = "{name}".')
    for cls in filter(None, (method, loss)):
        _validate_options_class(cls)
    versions = _compute_versions(module, candidates[0].distribution_version, method, loss)
    return Component(method, loss, variant, *versions)


def get_method_class(method: MethodSpec) -> type[Method]:
    """Returns the class of `method`, which is a registered name or a subclass of `Method`."""
    if isinstance(method, type) and issubclass(method, Method):
        _validate_options_class(method)
        return method
    if not isinstance(method, str):
        raise UserError(f"Invalid method={method!r}: expected a name, or a subclass of Method.")
    if method_class := load_component(method).method:
        return method_class
    names = [name for name in list_names() if load_component(name).method]
    raise UserError(f"There is no method {method}. {suggest_name(method, names)}")


def create_method(
    method: MethodSpec,
    backbone: Backbone,
    n_way: int,
    options: Mapping[str, Any] | None = None,
    target: str = "",
) -> Method:
    """Returns an instance of `method`.

    Args:
        method: A registered name, or a subclass of `Method`.
        backbone: The model that it will run on.
        n_way: The number of classes.
        options: The values of its options, where they differ from their defaults.
        target: The name of the dataset that it will run on, if there is one.
    """
    method_class = get_method_class(method)
    validate_backbone(method_class, backbone)
    validated = build_options(
        method_class.Options, options or {}, f"The method {method_class.name}"
    )
    version = load_component(method).version if isinstance(method, str) else ""
    return method_class.from_options(n_way, backbone, validated, target).replace(version=version)


def is_registered(method: Method) -> bool:
    """Returns whether `method` is built in or has a version, which identifies its code."""
    is_builtin = type(method).__module__.startswith(f"{adaptation.__name__}.")
    return is_builtin or bool(method.version)


def validate_backbone(method_class: type[Method], backbone: Backbone) -> None:
    """Raises a `UserError` if `method_class` cannot run on `backbone`."""
    if (loss := method_class.needs) and loss not in backbone.added:
        raise UserError(
            f"The method {method_class.name} needs a model trained with student.objective={loss}."
        )
    validate_image_size(method_class, backbone.image_size)


def validate_image_size(method_class: type[Method], image_size: int) -> None:
    """Raises a `UserError` if `method_class` needs larger images than `image_size`."""
    if image_size < method_class.min_image_size:
        raise UserError(
            f"The method {method_class.name} needs a data.image_size of "
            f"{method_class.min_image_size} or more, not {image_size}."
        )


def get_loss_classes(objective: str) -> dict[str, type[StudentLoss]]:
    """Returns the losses that the terms of `objective`, such as "kl+bsr+NAME", add by name.

    Raises:
        UserError: A term is unknown, or the paper's terms are in an unknown combination.
    """
    terms = objective.split("+")
    paper_objective = "+".join(term for term in terms if term in PAPER_TERMS)
    added = {term: load_component(term).loss for term in terms if term not in PAPER_TERMS}
    if paper_objective in ("", *_PAPER_OBJECTIVES) and all(added.values()):
        return {name: loss for name, loss in added.items() if loss}
    names = [name for name in list_names() if load_component(name).loss]
    combined = [
        f"{paper_objective}+{name}" for name in names if paper_objective in _PAPER_OBJECTIVES
    ]
    hint = suggest_name(objective, [*_PAPER_OBJECTIVES, *names, *combined])
    raise UserError(f"There is no objective {objective}. {hint}")


def _validate_options_class(owner: Any) -> None:
    try:
        if owner.Options:
            dataclasses.fields(owner.Options)
            hash(owner.Options())  # jit takes the options as a static argument
    except TypeError as error:
        raise UserError(
            f"{owner.__name__}.Options must be a @dataclass(frozen=True) whose fields have "
            f"defaults that are numbers, strings, booleans or tuples of them: {error}."
        ) from error


@functools.cache
def _compute_versions(
    module: ModuleType, distribution_version: str, *classes: type | None
) -> tuple[str, str]:
    """Returns the `code_version` and `imports_digest` of `module`.

    They are cached, since a file that is edited during a run does not change the loaded code.
    `classes` are only part of the cache key: `importlib.reload` replaces them.
    """
    if hasattr(module, "VERSION"):
        return str(module.VERSION), ""
    assert module.__spec__
    imports = compute_import_digests(module.__spec__, extensions.__name__)
    if distribution_version:  # stands for the installed modules that it imports
        imports["distribution version"] = distribution_version
    source_digest = compute_source_digest(Path(inspect.getfile(module)))
    return source_digest, compute_digest(imports) if imports else ""


def _find_subclass(module: ModuleType, base: type) -> Any:
    """Returns the subclass of `base` that `module` defines, or None."""
    subclasses = [
        cls
        for _, cls in inspect.getmembers(module, inspect.isclass)
        if issubclass(cls, base) and cls.__module__ == module.__name__
    ]
    if len(subclasses) > 1:
        raise UserError(f"{module.__file__} may define one {base.__name__}, not {len(subclasses)}.")
    return subclasses[0] if subclasses else None
