"""Few-shot methods, one in each file. `method.py` defines their interface."""
