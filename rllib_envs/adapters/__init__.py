"""Games as Gymnasium and RLlib envs, and users' own envs and datasets."""
