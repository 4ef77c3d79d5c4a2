"""Recognizes numeric labels that are not classes."""

from collections.abc import Sequence


def find_numeric_label_problem(
    numbers: Sequence[float], class_count: int, image_count: int
) -> str | None:
    """Returns why the labels of `image_count` images are not classes, or None if they are.

    `numbers` are the numeric values among the `class_count` distinct labels. Two classes may be -1
    and 1, and fractions may be grades, if the grades have two images each on average.
    """
    if -1 in numbers and not (class_count == 2 and 1 in numbers):
        return "The label -1 usually means unlabeled. Remove those images, or rename the class."
    fractions = [number for number in numbers if number % 1 > 0]
    if fractions and 2 * len(numbers) > image_count:
        return (
            f"The labels look like continuous values, such as {fractions[0]}: {image_count:,} "
            f"images have {class_count:,} distinct ones. Bin them into classes."
        )
    return None
