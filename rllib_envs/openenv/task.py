"""The bridge's id. Its rules are someone else's, so it reports as a user's own env does."""

from rllib_envs.core.task import USER_TASK, EnvSpec, Task

TASK = Task(
    name=USER_TASK,
    envs=[
        EnvSpec(
            id="OpenEnv-v0",
            summary="Any OpenEnv server or class",
            arguments="rllib_envs.openenv.bridge:BridgeArguments",
            env="rllib_envs.openenv.bridge:Bridge",
            baselines="rllib_envs.adapters.user_env:BASELINES",
        )
    ],
)
