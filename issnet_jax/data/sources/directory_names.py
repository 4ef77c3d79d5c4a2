"""What a directory's name says about its role: a split, unlabeled images, or a tool's own files."""

import re
from collections.abc import Collection
from typing import NamedTuple

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]+")
_GENERIC = "(?:set|sets|data|dataset|split|images?|imgs?|photos?|pictures?|files|dir|folder)"
_SPLITS = {
    "train": "train|training|trn|trainval|traning|trainning|entrenamiento|treino|训练集?",
    "validation": "val|valid|validation|validate|validating|dev|validacion|验证集?",
    "test": "test|testing|tests|tst|eval|evaluation|holdout|prueba|teste|测试集?",
    "prediction": "pred|predict|prediction|predictions",
}
_UNLABELED = re.compile(
    r"(?:no|non|not|un|without|to|tobe)"
    r"(?P<stem>label|lable|tag|annotat|sort|classif|categor)"
    rf"(?:s|d|ed|led|ged|e|ions?|y|ied|i[sz]ed?)?{_GENERIC}?"
)
_TOOL_DIRECTORY = re.compile(
    r"\.(?:[_@.].*|git.*|svn|hg|dvc|datalad|ipynb.*|.*cache.*|.*env|trash.*|dtrash|thumb.*|"
    r"sh_thumbnails|apple.*|spotlight.*|fseventsd|temporaryitems|documentrevisions.*|picasa.*|"
    r"comments|dropbox.*|sync.*|st(?:folder|versions)|snapshots?|zfs|idea|vscode|config|local|"
    r"fiftyone|partial-.*|issnet.*|hidden|old|bak|backups?|te?mp|originals?|previews?)",
    re.IGNORECASE,
)


class SplitName(NamedTuple):
    kind: str  # a key of `_SPLITS`
    qualifier: tuple[str, ...]  # the other words, such as ("seg",) of seg_train


def split_words(name: str) -> list[str]:
    """Returns the lowercase words of `name`, split at punctuation, digits and capitals."""
    return [word.lower() for word in _WORD.findall(name)]


def is_generic_word(word: str) -> bool:
    """Returns whether `word` is a number, or a noun such as "images" that names no class."""
    return word.isdigit() or bool(re.fullmatch(_GENERIC, word))


def parse_split_name(name: str) -> SplitName | None:
    """Returns the split that `name` may denote, as in Training, test_set or val2017."""
    words = [word for word in split_words(name) if not is_generic_word(word)]
    for kind, spellings in _SPLITS.items():
        pattern = re.compile(f"(?:{spellings}){_GENERIC}?")
        if any(map(pattern.fullmatch, words)):
            other_words = (
                word for word in words if not re.fullmatch("|".join(_SPLITS.values()), word)
            )
            return SplitName(
                kind, tuple(word for word in other_words if not pattern.fullmatch(word))
            )
    return None


def is_unambiguous_split_name(name: str, other_names: Collection[str]) -> bool:
    """Returns whether `name` alone denotes held-out images, as validation and test_set do.

    test_images is a class beside control_images, if that is among `other_names`.
    """
    words = split_words(name)
    match = re.fullmatch(f"validation|(?:test|testing|val|validation)({_GENERIC})", "".join(words))
    suffix = match and match[1]
    return bool(match) and not any(
        suffix and other.lower().endswith(suffix) for other in other_names
    )


def is_unlabeled_name(name: str, class_names: Collection[str]) -> bool:
    """Returns whether `name` denotes images that have no class, as no_label and unsorted do.

    Next to its opposite among `class_names`, such as label or crooked_label, it is a class.
    """
    match = _UNLABELED.fullmatch("".join(split_words(name)))
    if not match:
        return False
    last_words = ("".join(split_words(other)[-1:]) for other in class_names if other != name)
    return not any(word.startswith(match["stem"]) for word in last_words)


def is_tool_directory(name: str) -> bool:
    """Returns whether `name` is a dot directory that a program or a backup conventionally uses."""
    return bool(_TOOL_DIRECTORY.fullmatch(name))
