"""Which episodes an env plays back, and in what order."""

import numpy as np

from rllib_envs.adapters.datasets.arguments import DatasetArguments
from rllib_envs.adapters.datasets.dataset import Dataset, Episode
from rllib_envs.adapters.datasets.opening import open_dataset
from rllib_envs.core.compiled import Array
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import visible_files

_CHECKED_AT_ONCE = 100  # episodes; a larger shard waits for a reset, since RLlib may yet narrow it


def torch_permutation(size: int, seed: int) -> Array:
    """What `torch.randperm` gives for this seed, which is how OpenRL deals its shards."""
    order = list(range(size))
    for position, draw in enumerate(
        np.random.RandomState(seed % 2**32).randint(2**32, size=size - 1, dtype=np.uint32).tolist()
    ):
        other = position + draw % (size - position)
        order[position], order[other] = order[other], order[position]
    return np.array(order)


def split_of(dataset: Dataset, split: str) -> Array:
    if split == "all":
        return np.arange(dataset.size)
    each = dataset.episodes_per_group
    if (played := dataset.size // each) < 3:
        raise InputError(
            f"the {split} split of {dataset.path} is empty: it has {played} episode(s), and needs 3"
        )
    held_out = max(played // 10, 1)
    test, validation, train = np.split(torch_permutation(played, 0), [held_out, 2 * held_out])
    groups = np.sort({"test": test, "validation": validation, "train": train}[split])
    return np.asarray(groups[:, None] * each + np.arange(each)).ravel()


class Shard:
    def __init__(self, arguments: DatasetArguments) -> None:
        self._arguments, self._seed = arguments, arguments.seed or 0
        self._dataset: Dataset | None = None
        episodes = split_of(self.dataset, arguments.split)
        dealt = episodes[torch_permutation(len(episodes), self._seed)]
        self._whole = self._part(dealt, arguments.env_id, arguments.env_num)
        self.narrow(0, 1)
        if len(self.indices) <= _CHECKED_AT_ONCE and self._is_small():
            self._load()

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_dataset": None, "_episodes": {}}

    @property
    def dataset(self) -> Dataset:
        self._dataset = self._dataset or open_dataset(self._arguments)
        return self._dataset

    def narrow(self, part: int, parts: int) -> None:
        """Keep one of several parts of the shard that the arguments name."""
        self.indices = self._part(self._whole, part, parts)
        self._episodes: dict[int, Episode] = {}
        self.rewind(self._seed)

    def rewind(self, seed: int) -> None:
        self._rng, self._epoch = np.random.default_rng(seed), list[int]()

    def next_episode(self) -> tuple[int, Episode]:
        if not self._episodes:
            self._load()
        if not self._epoch:
            self._epoch = self.indices[self._rng.permutation(len(self.indices))].tolist()[::-1]
        index = self._epoch.pop()
        return index, self._episodes[index]

    def _is_small(self) -> bool:
        path = self.dataset.path
        return (
            sum(file.stat().st_size for file in (visible_files(path) if path.is_dir() else [path])) < 8 << 20
        )

    def _load(self) -> None:
        ascending = sorted(self.indices.tolist())
        self._episodes = dict(zip(ascending, self.dataset.read(ascending), strict=True))

    def _part(self, episodes: Array, part: int, parts: int) -> Array:
        if parts > len(episodes):
            raise InputError(
                f"there are more shards ({parts}) than episodes ({len(episodes)}) in {self.dataset.path}; "
                "lower env_num, or under RLlib the runners or their envs"
            )
        kept = len(episodes) - (len(episodes) % parts if self._arguments.drop_remainder else 0)
        return np.array_split(episodes[:kept], parts)[part]
