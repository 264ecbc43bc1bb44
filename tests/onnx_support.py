"""An exported policy, played by onnxruntime as its JSON file describes."""

import functools
import json
import operator

import numpy as np
import onnxruntime

from rllib_envs.experiments import export


class Exported:
    """Takes the same calls as a loaded policy, one observation at a time."""

    def __init__(self, run, folder, **options):
        export(run, folder, **options)
        self.inputs = json.loads((folder / "policy.json").read_text())["inputs"]
        self.session = onnxruntime.InferenceSession(folder / "policy.onnx")
        self.reset()

    def reset(self):
        self.state = np.zeros(self.inputs["state"]["shape"][1:]) if "state" in self.inputs else None

    def __call__(self, observation, info=None):
        given = {"observation": observation, "state": self.state, **(info or {})}
        if isinstance(observation, dict):
            given = observation | given
        feed = {}
        for name, about in self.inputs.items():
            keys = [int(key) if key.isdigit() else key for key in name.split(".")]
            feed[name] = np.asarray(functools.reduce(operator.getitem, keys, given), about["dtype"])[None]
        names = [output.name for output in self.session.get_outputs()]
        outputs = {name: rows[0] for name, rows in zip(names, self.session.run(None, feed), strict=True)}
        self.state = outputs.pop("next_state", None)
        return outputs.get("action", {name.removeprefix("action."): value for name, value in outputs.items()})
