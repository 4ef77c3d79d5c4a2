"""The paper's claims, each as a paired difference between two rows of the study."""

import itertools
from collections.abc import Iterator, Sequence

from issnet_jax.evaluation.statistics import Estimate
from issnet_jax.reporting.rows import Row

# The study's variants, in the order of the report. The first is the default baseline.
VARIANTS = (
    *("plain", "kl+bsr", "kl+ce", "bsr", "ce", "color", "mixstyle"),
    *("no-stylization", "printed-weights", "small-weights"),
    *("finetune", "protonet", "matchingnet", "relationnet", "without-da", "with-da"),
)
STRATEGY_LABELS = {  # by method, as in Fig. 4
    "finetune": "None",
    "finetune+DA": "DA",
    "finetune+LP": "LP",
    "finetune+DA+LP": "LP+DA",
}
# Each is a statement, the variant or method that it claims is better, and the baseline.
_VARIANT_CLAIMS = (
    ("Stylization helps", "kl+bsr", "no-stylization"),
    ("Stylization helps", "ce", "plain"),
    ("Stylization beats color transfer", "ce", "color"),
    ("Stylization beats MixStyle", "ce", "mixstyle"),
    ("BSR beats CE", "bsr", "ce"),
    ("BSR beats CE", "kl+bsr", "kl+ce"),
    ("KL helps", "kl+ce", "ce"),
    ("KL helps", "kl+bsr", "bsr"),
)
_METHOD_CLAIMS = (
    ("DA helps", "finetune+DA", "finetune"),
    ("DA helps", "finetune+DA+LP", "finetune+LP"),
    ("LP helps", "finetune+LP", "finetune"),
    ("LP helps", "finetune+DA+LP", "finetune+DA"),
)


def list_claims(rows: Sequence[Row]) -> Iterator[tuple[str, Row, Row]]:
    """Yields (statement, row claimed to be better, baseline) for each claim `rows` can test."""
    pairs = list(itertools.permutations(rows, 2))
    for statement, *models in _VARIANT_CLAIMS:
        for row, baseline in pairs:
            is_same_method = row.method_label == baseline.method_label
            if is_same_method and [row.model, baseline.model] == models:
                yield statement, row, baseline
    for statement, *methods in _METHOD_CLAIMS:
        for row, baseline in pairs:
            is_same_model = (row.model, row.qualifier) == (baseline.model, baseline.qualifier)
            if is_same_model and [row.method, baseline.method] == methods:
                yield statement, row, baseline


def judge_gain(gain: Estimate) -> str:
    """Returns the verdict on a claim whose paired difference is `gain`, with the seed count."""
    is_significant = abs(gain.mean) > gain.ci95  # false for an interval of NaN
    verdict = "undecided" if not is_significant else "held" if gain.mean > 0 else "did not hold"
    seeds = "one training seed" if gain.seed_count == 1 else f"{gain.seed_count} seeds"
    return f"{verdict}, {seeds}"
