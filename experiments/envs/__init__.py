"""An `EnvFactory` for each kind of env: a batched game, copies of a numeric or a text env, and a dataset."""
