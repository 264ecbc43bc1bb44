"""Failures that are not a mistake in what the user gave."""


class TrainingFailed(RuntimeError):
    """A trial ended with an error. The run's other trials are kept, and `resume` tries this one again."""


class EvaluationFailed(RuntimeError):
    """Calls to a model or an env failed, so some episodes have no score."""
