"""Evaluation of few-shot methods on episodes. It needs no config and no workdir."""
