"""The labels and footnote markers that all tables of results share."""

MEAN_LABEL = "mean"
EMPTY_CELL = "-"
NO_RESULTS_MESSAGE = "No results yet."
TRANSDUCTIVE_MARKER = "*"
PRETRAINED_MARKER = "†"
TUNING_TARGET_MARKER = "‡"
TRANSDUCTIVE_NOTE = f"{TRANSDUCTIVE_MARKER} Transductive: the queries are classified together."
