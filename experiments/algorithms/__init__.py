"""An `Algorithm` for each family: online, offline and GRPO. Importing one loads neither Ray nor torch."""
