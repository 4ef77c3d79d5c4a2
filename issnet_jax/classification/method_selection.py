"""Creates a classifier's method, for a fit or from the record of a saved classifier."""

import dataclasses
import logging
import os
from collections.abc import Mapping
from typing import Any

from issnet_jax import registry
from issnet_jax.adaptation.method import Method
from issnet_jax.base.errors import UserError
from issnet_jax.base.fields import build_options
from issnet_jax.models.backbone import Backbone

log = logging.getLogger(__name__)


def select_method(
    method: registry.MethodSpec,
    options: Mapping[str, Any] | None,
    backbone: Backbone,
    n_way: int,
    example_count: int,
) -> Method:
    """Returns the method that a classifier fits when the user asks for `method`.

    Args:
        method: A registered name, or a subclass of `Method`.
        options: The options that the user has set.
        backbone: The classifier's model.
        n_way: The number of classes.
        example_count: The number of support images.
    """
    method_class, options = registry.get_method_class(method), dict(options or {})
    build_options(method_class.Options, options, f"The method {method_class.name}")  # validates
    if name := min(options.keys() & method_class.classifier_options.keys(), default=""):
        raise UserError(
            f"The option {name} of {method_class.name} cannot be set: a classifier always uses "
            f"{name}={method_class.classifier_options[name]}."
        )
    if inductive_name := get_inductive_name(method):
        method_class = registry.get_method_class(method := inductive_name)
    max_count, fallback_name = vars(method_class).get("classifier_fallback") or (example_count, "")
    if example_count > max_count:
        log.warning(
            f"With over {max_count:,} examples, {fallback_name} replaces {method_class.name}."
        )
        return registry.create_method(fallback_name, backbone, n_way)
    return registry.create_method(
        method, backbone, n_way, {**options, **method_class.classifier_options}
    )


def get_inductive_name(method: registry.MethodSpec) -> str:
    """Returns the name of the method that is fitted and refined instead of `method`, or ""."""
    return vars(registry.get_method_class(method)).get("inductive_name", "")


def describe_method(method: Method) -> dict[str, Any]:
    """Returns the entries of a saved classifier's record from which `method` is restored."""
    record = {
        "method": method.name,
        "settings": method.recorded_settings(),
        "options": dataclasses.asdict(method.options) if method.Options else {},
    }
    return record | ({} if registry.is_registered(method) else {"class": type(method).__name__})


def restore_method(
    record: dict[str, Any],
    method_class: type[Method] | None,
    backbone: Backbone,
    directory: str | os.PathLike,
) -> Method:
    """Returns the method of a saved classifier.

    Args:
        record: The classifier's record, with the entries of `describe_method`.
        method_class: The class that the caller has passed; None selects the registered one.
        backbone: The classifier's model.
        directory: Where it was saved, for messages.
    """
    name, class_name = record["method"], record.get("class")
    if method_class and registry.get_method_class(method_class).name != name:
        raise UserError(f"{directory} was fitted with the method {name}, not {method_class.name}.")
    # An unregistered subclass may have inherited the name of another method.
    registered_class = registry.load_component(name).method
    if class_name and not method_class and getattr(registered_class, "__name__", "") != class_name:
        raise UserError(
            f"{directory} was fitted with the class {class_name}. Pass it to load as method, or "
            f"install it as the extension {name}."
        )
    n_way = len(record["classes"])
    method = registry.create_method(method_class or name, backbone, n_way, record["options"])
    if method.version and record["settings"].get("version", method.version) != method.version:
        log.warning(
            f"The code of the method {name} has changed since {directory} was saved, so its "
            "predictions may be wrong. Fit it again."
        )
    return method
