"""The paper's stages: each builds its data, steps and loop from a config.

A stage's constructor opens its inputs and requests its images, `validate_workdir` compares them
with the workdir's records, and `execute` does the work. `pipeline.py` completes each of these
phases for all stages before the next phase, so that an invalid input of the last stage is reported
before the first stage trains.
"""
