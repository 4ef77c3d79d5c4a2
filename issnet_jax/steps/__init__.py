"""Pure training steps: `(state, batch, constants) -> (state, metrics)`, with static keywords.

`constants` holds the arrays that a step reads and never updates. The training loop jits the steps.
"""
