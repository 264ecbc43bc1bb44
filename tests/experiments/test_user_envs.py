"""Any env, with any algorithm. A loaded policy acts on the env's own observations as the trained one did."""

import json

import gymnasium as gym
import numpy as np
import pytest
import user_envs
from gymnasium.envs.classic_control import PendulumEnv
from onnx_support import Exported
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.connectors.env_to_module.frame_stacking import FrameStackingEnvToModule
from ray.rllib.connectors.learner.frame_stacking import FrameStackingLearner
from rllib_support import config_of
from support import STORED, command

import rllib_envs
from rllib_envs import InputError
from rllib_envs.adapters.datasets.arguments import DatasetArguments
from rllib_envs.adapters.datasets.opening import open_dataset
from rllib_envs.experiments import add_metrics, baseline, evaluate, load_policy, record, train
from rllib_envs.experiments.evaluation.playing import episode_lines
from rllib_envs.experiments.loading import load_experiment
from rllib_envs.experiments.plan import Plan
from rllib_envs.experiments.runs.store import open_run

TICTACTOE = "pettingzoo.classic.tictactoe.tictactoe:env"
QUICK = {"evaluation.episodes": 20, "evaluation.final_episodes": 60}
EAGER = {"training.num_steps_sampled_before_learning_starts": 100}


def trained(env, folder, steps, **overrides):
    """A checkpoint, without the seconds that Tune takes to start a trial."""
    experiment = load_experiment(env, {"steps": steps, "evaluation.interval": 0, **overrides})
    algorithm = config_of(experiment).debugging(seed=0).build_algo()
    while algorithm.train()["num_env_steps_sampled_lifetime"] < steps:
        pass
    algorithm.save_to_path(folder)
    algorithm.stop()
    return folder


def score(checkpoint, **options):
    return evaluate(checkpoint, episodes=60, **options)["trials"][0]["metrics"]["episode_return_mean"]


def played(env, policy, episodes=30):
    total = 0.0
    for seed in range(episodes):
        (seen, info), is_over = env.reset(seed=seed), False
        policy.reset()
        while not is_over:
            seen, reward, is_over, _, info = env.step(policy(seen, info))
            total += reward
    return total / episodes


@pytest.mark.parametrize(
    ("env", "steps", "overrides"),
    [
        ("Shifted", 3000, {}),
        ("Nested", 5000, {}),
        ("Nested", 2500, {"algorithm": "DQN", **EAGER}),
        ("Shifted", 800, {"algorithm": "SAC", **EAGER}),
        ("Picture", 5000, {}),
        ("Picture", 5000, {"frames": 2, "model.use_lstm": True, "model.conv_filters": [[8, 3, 1]]}),
        ("Recall", 6000, {"frames": 2}),
        ("Recall", 12_000, {"model.use_lstm": True}),
    ],
)
def test_an_env_is_solved_and_its_policy_loads(ray_cluster, env, steps, overrides, tmp_path):
    checkpoint = trained(f"user_envs:{env}", tmp_path, steps, **overrides)
    assert score(checkpoint) == 1 == played(getattr(user_envs, env)(), load_policy(checkpoint))
    assert played(getattr(user_envs, env)(), Exported(checkpoint, tmp_path / "onnx")) == 1


def test_a_field_that_is_not_numbers_is_left_out():
    (space_map,) = Plan(load_experiment("minigrid:MiniGrid-Empty-5x5-v0")).algorithm.maps.values()
    assert (space_map.left_out, space_map.images) == (["mission"], [(7, 7, 3)])


def test_without_memory_the_recall_is_chance(ray_cluster, tmp_path):
    assert score(trained("user_envs:Recall", tmp_path, 4000)) < 0.6


@pytest.mark.parametrize(
    ("style", "algorithm"),
    [("observations", "PPO"), ("observation", "DQN"), ("info", "PPO"), ("method", "PPO"), ("info", "APPO")],
)
def test_a_masked_env_gets_no_illegal_move(ray_cluster, style, algorithm, tmp_path):
    overrides = {"env_config.style": style, "algorithm": algorithm} | (EAGER if algorithm == "DQN" else {})
    checkpoint = trained("user_envs:Masked", tmp_path, 3000, **overrides)
    summary = evaluate(checkpoint, episodes=100)
    assert 0.2 < summary["baselines"]["random"]["metrics"]["episode_return_mean"] < 0.5
    assert algorithm == "APPO" or summary["trials"][0]["metrics"]["episode_return_mean"] > 0.7
    if style == "info":
        exported, masks = Exported(checkpoint, tmp_path / "onnx"), np.eye(6, dtype=int)
        assert [exported([1], {"action_mask": mask}) for mask in masks] == [*range(6)]
        policy, seen = load_policy(checkpoint, explore=True), np.ones((50, 1), np.float32)
        assert set(policy(seen, {"action_mask": np.tile([0, 1, 0, 0, 1, 0], (50, 1))})) <= {1, 4}
        with pytest.raises(InputError, match="pass info, with its action_mask"):
            policy(seen[0])


def test_dqn_keeps_to_a_games_mask(ray_cluster, tmp_path):
    checkpoint = trained("WebShop-v0", tmp_path, 400, algorithm="DQN", **EAGER)
    assert (
        baseline("WebShop-v0", checkpoint, episodes=40)["trials"][0]["metrics"]["invalid_actions_mean"] == 0
    )
    seen, policy = rllib_envs.make("WebShop-v0").reset(seed=0)[0], load_policy(checkpoint, explore=True)
    assert seen[-policy.action_space.n :][policy(np.tile(seen, (500, 1)))].all()
    assert Exported(checkpoint, tmp_path / "onnx")(seen) == load_policy(checkpoint)(seen)


def test_dqn_gives_a_game_of_several_agents_its_own_actions(ray_cluster, tmp_path):
    checkpoint = trained("NegotiationDuel-v0", tmp_path, 120, algorithm="DQN", **EAGER)
    env = rllib_envs.make("NegotiationDuel-v0", **load_experiment("NegotiationDuel-v0").env_config)
    ((agent, seen),) = env.reset(seed=0)[0].items()
    assert load_policy(checkpoint, agent=agent)(seen) in env.action_spaces[agent]
    exported = Exported(checkpoint, tmp_path / "onnx", agent=agent)
    np.testing.assert_array_equal(exported(seen), load_policy(checkpoint, agent=agent)(seen))


def test_sac_acts_within_the_envs_own_bounds(ray_cluster, tmp_path):
    checkpoint = trained("user_envs:Aim", tmp_path, 1200, algorithm="SAC", **EAGER)
    np.testing.assert_allclose(load_policy(checkpoint)(np.arange(3)).ravel(), [10, 12, 14], atol=0.5)
    np.testing.assert_allclose(
        Exported(checkpoint, tmp_path / "onnx")(2), load_policy(checkpoint)(2), atol=1e-4
    )


@pytest.mark.parametrize(
    ("env", "overrides", "message"),
    [
        ("Pendulum-v1", {"algorithm": "DQN"}, "DQN cannot take Pendulum-v1's actions.*takes Discrete"),
        ("Taxi-v3", {"algorithm": "SAC"}, "SAC cannot keep to Taxi-v3's action mask"),
        ("Negotiation-v0", {"algorithm": "DQN", "actions": "factored"}, "factored"),
        ("CartPole-v1", {"algorithm": "DQN", "model.use_lstm": True}, "model.use_lstm has no effect"),
        ("CartPole-v1", {"algorithm": "DQN", "training.replay_buffer_config.alpha": 1}, "alpha"),
        ("CartPole-v1", {"model.conv_filters": [[4, 2, 1]]}, "needs an image"),
        ("user_envs:Picture", {"model.conv_filters": [[4, 9, 1, "valid"]]}, "leave nothing"),
        ("CartPole-v1", {"policies": "shared"}, "several agents"),
        ("CartPole-v1", {"by_algorithm.DQN.steps": 5}, "by_algorithm.DQN has no effect"),
        ("CartPole-v1", {"search.space.algorithm": ["PPO", "BC"]}, "different kinds of env"),
        ("CartPole-v1", {"search.space.algorithm": ["PPO", "DQN"], "training.clip_param": 0.1}, "clip_param"),
        (
            "CartPole-v1",
            {"search": {"scheduler": "pbt", "space": {"frames": [1, 2]}}},
            "frames cannot be searched",
        ),
        ("webshop", {"frames": 2}, "takes no frames"),
        ("replay-bc", {"algorithm": "IQL"}, "IQL cannot take the dataset's actions.*takes Box"),
    ],
)
def test_what_cannot_be_trained_is_refused_before_anything_is_written(env, overrides, message, tmp_path):
    env = env.replace("Taxi-v3", next(name for name in gym.registry if name.startswith("Taxi")))
    with pytest.raises(InputError, match=message.replace("Taxi-v3", env)):
        train(env, tmp_path / "run", overrides=overrides, quiet=True)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_only_an_env_that_could_run_forever_is_cut(caplog):
    assert Plan(load_experiment("user_envs:Recall")).envs.experiment.max_episode_steps is None
    metrics = baseline("CliffWalking-v1", lambda _: 0, episodes=2)["trials"][0]["metrics"]
    assert metrics["episode_return_mean"] == -1000 and "cut at 1,000 steps" in caplog.text
    cut = baseline("CliffWalking-v1", lambda _: 0, episodes=2, overrides={"max_episode_steps": 7})
    assert cut["trials"][0]["metrics"]["episode_return_mean"] == -7


@pytest.mark.parametrize("kind", ["filter", "frames", "raw actions"])
def test_a_loaded_policy_applies_its_connectors(ray_cluster, kind, tmp_path):
    config = PPOConfig().environment("Pendulum-v1", normalize_actions=kind != "raw actions").debugging(seed=0)
    config.env_runners(num_env_runners=0).training(train_batch_size=256, num_epochs=1)
    if kind == "filter":
        config.env_runners(env_to_module_connector=lambda *_, **__: MeanStdFilter(update_stats=True))
    if kind == "frames":
        config.env_runners(env_to_module_connector=lambda *_, **__: FrameStackingEnvToModule(num_frames=3))
        config.learners(learner_connector=lambda *_, **__: FrameStackingLearner(num_frames=3))
        config.environment(Column).rl_module(model_config={"conv_filters": [[4, 1, 1]]})
    algorithm = config.build_algo()
    algorithm.train()
    algorithm.save_to_path(tmp_path)
    runner, policy = algorithm.env_runner, load_policy(tmp_path)
    for connector in runner._env_to_module.connectors:
        connector._update_stats = False
    env, calls = runner.env.unwrapped.envs[0], []
    step, reset = env.step, env.reset
    env.reset = lambda **options: (result := reset(**options), calls.append([result[0]]))[0]
    env.step = lambda action: (result := step(action), calls[-1].append(action), calls.append([result[0]]))[0]
    runner.sample(num_timesteps=6, explore=False, force_reset=True)
    algorithm.stop()
    assert len(calls) == 7
    for seen, action in calls[:-1]:
        np.testing.assert_allclose(policy(seen), action, atol=1e-5)
    if kind == "frames":
        with pytest.raises(InputError, match=r"connector _?FrameStacking, which ONNX cannot hold"):
            Exported(tmp_path, tmp_path / "onnx")
    else:
        np.testing.assert_allclose(Exported(tmp_path, tmp_path / "onnx")(seen), action, atol=1e-4)


class Column(gym.Wrapper):
    """RLlib stacks frames along an image's last axis."""

    def __init__(self, config=None):
        super().__init__(
            gym.wrappers.TransformObservation(
                PendulumEnv(), lambda seen: seen[:, None, None], gym.spaces.Box(-8, 8, (3, 1, 1))
            )
        )


def test_agents_have_metrics_and_policies_of_their_own(ray_cluster, tmp_path):
    run = train(
        "user_envs:Pair", tmp_path / "run", steps=3000, overrides=QUICK | {"transcripts": True}, quiet=True
    )
    expected = {"left_return_mean": 0.5, "right_return_mean": 0.5, "rounds_mean": 1}
    expected |= {"left_first_rate": 1, "right_first_rate": 0, "first_rate": 0.5}
    last = json.loads((run / "seed-0/result.json").read_text().splitlines()[-1])
    for metrics in (evaluate(run)["trials"][0]["metrics"], last["evaluation"]["env_runners"]["outcome"]):
        assert {name: metrics[name] for name in expected} == expected
    assert [load_policy(run, agent=agent)(np.ones(1)) for agent in ("left", "right")] == [0, 1]
    assert score(trained("user_envs:Pair", tmp_path / "shared", 1000, policies="shared")) == 0.5


def test_a_config_of_ones_own_counts_every_agents_outcome(ray_cluster):
    config = PPOConfig().environment(user_envs.Pair).env_runners(num_env_runners=0)
    config.multi_agent(policies={"both"}, policy_mapping_fn=lambda *_, **__: "both")
    algorithm = add_metrics(
        config.training(train_batch_size=64, minibatch_size=32, num_epochs=1)
    ).build_algo()
    metrics = algorithm.train()["env_runners"]["outcome"]
    algorithm.stop()
    names = ("left_first_rate", "right_first_rate", "first_rate", "rounds_mean")
    assert [metrics[name] for name in names] == [1, 0, 0.5, 1]


def test_pettingzoo_trains_in_turns_and_in_parallel(ray_cluster, tmp_path):
    checkpoint = trained(TICTACTOE, tmp_path / "turns", 6000)
    summary = baseline(TICTACTOE, checkpoint, opponent="random", episodes=100)
    assert summary["headline"] == "player_1_return_mean"
    metrics = summary["trials"][0][
        "metrics"
    ]  # an illegal move costs one side a point, and pays the other none
    assert metrics["episode_return_mean"] == 0 and metrics["player_1_return_mean"] > 0
    assert load_policy(checkpoint, agent="player_2").action_space == gym.spaces.Discrete(9)
    parallel = "pettingzoo.classic.rps.rps:parallel_env"
    checkpoint = trained(parallel, tmp_path / "together", 1000, policies="separate")
    trained(TICTACTOE, tmp_path / "memory", 2000, **{"model.use_lstm": True})
    assert score(checkpoint) == 0
    with pytest.raises(InputError, match="one of player_0, player_1"):
        load_policy(checkpoint)


def tracks_in(folder):
    dataset = open_dataset(DatasetArguments.parse({"dataset_path": str(folder)}, "test"))
    return [track for (track,) in dataset.read(range(dataset.size))]


def test_a_recording_has_the_envs_own_steps_and_each_actions_probability(tmp_path):
    record(
        "user_envs:Masked",
        tmp_path / "masked",
        policy="random",
        episodes=9,
        overrides={"env_config.style": "observations"},
    )
    for track in tracks_in(tmp_path / "masked"):
        mask = track.observations["action_mask"][0]
        assert mask[track.actions[0]] and track.rewards[0] == (track.actions[0] == np.flatnonzero(mask)[-1])
        assert np.exp(track.log_probs) == pytest.approx([1 / 3])
    record(TICTACTOE, tmp_path / "turns", policy="random", episodes=9, agent="player_2")
    for track in tracks_in(tmp_path / "turns"):
        assert np.exp(-track.log_probs) == pytest.approx([8, 6, 4, 2][: len(track.actions)])
        assert track.terminated and not track.rewards[:-1].any()
    assert {track.rewards[-1] for track in tracks_in(tmp_path / "turns")} >= {-1, 1}
    record("Pendulum-v1", tmp_path / "box", policy="random", episodes=1, format="minari")
    (track,) = tracks_in(tmp_path / "box")
    assert track.truncated and np.exp([info["action_logp"] for info in track.infos[1:]]) == pytest.approx(
        [0.25] * 200
    )


def test_a_sampling_policys_probabilities_are_those_of_its_actions(ray_cluster, tmp_path):
    checkpoint = trained("user_envs:Shifted", tmp_path / "policy", 1000)
    record("user_envs:Shifted", tmp_path / "data", policy=checkpoint, episodes=1500, explore=True)
    steps = [(t.observations[0], t.actions[0], t.log_probs[0]) for t in tracks_in(tmp_path / "data")]
    for cue, action, log_prob in set(steps):
        taken = [each[1] == action for each in steps if each[0] == cue]
        assert np.mean(taken) == pytest.approx(np.exp(log_prob), abs=0.08)


@pytest.mark.parametrize(
    ("env", "arguments", "algorithm", "steps"),
    [
        ("Reach", {}, "BC", 30_000),
        ("Masked", {"style": "observations"}, "MARWIL", 3000),
        ("Aim", {}, "IQL", 150_000),
        ("Aim", {}, "CQL", 60_000),
    ],
)
def test_a_dataset_is_learnt_and_played_in_the_live_env(
    ray_cluster, env, arguments, algorithm, steps, tmp_path
):
    policy = (lambda seen: seen["position"]) if algorithm == "BC" else "random"
    record(
        f"user_envs:{env}",
        tmp_path / "data",
        policy=policy,
        episodes=400,
        format="minari",
        overrides={"env_config": arguments},
    )
    overrides = {
        "algorithm": algorithm,
        "env_config.dataset_path": str(tmp_path / "data"),
        "evaluation.final_episodes": 60,
    }
    overrides |= {"live_env": f"user_envs:{env}", "live_env_config": arguments}
    overrides |= {"training.beta": 10} if algorithm == "IQL" else {}
    run = train("replay-bc", tmp_path / "run", steps=steps, overrides=overrides, quiet=True)
    summary = json.loads((run / "evaluation.json").read_text())
    assert summary["trials"][0]["metrics"]["episode_return_mean"] > {"BC": 0.99, "MARWIL": 0}.get(
        algorithm, 0.8
    )


def test_one_file_compares_algorithms(ray_cluster, tmp_path):
    (path := tmp_path / "both.toml").write_text(
        'env = "user_envs:Shifted"\nsteps = 3000\nevaluation.final_episodes = 30\ntraining.gamma = 0.5\n'
        'search.space.algorithm = ["PPO", "dqn"]\nby_algorithm.DQN.training.n_step = 2\nby_algorithm.DQN.steps = 2000\n'
        "by_algorithm.DQN.training.num_steps_sampled_before_learning_starts = 100"
    )
    run = train(path, tmp_path / "run", quiet=True)
    ppo, dqn = (json.loads((run / f"variant-{n}-seed-0/params.json").read_text()) for n in (0, 1))
    assert (ppo["gamma"], ppo["clip_param"], dqn["gamma"], dqn["n_step"]) == (0.5, 0.2, 0.5, 2)
    assert [each["metrics"]["episode_return_mean"] for each in evaluate(run)["variants"]] == [1, 1]


@pytest.mark.parametrize("env_id", ["Negotiation-v0", "NegotiationDuel-v0", "WebShop-v0"])
def test_a_numeric_env_renders_its_episode(env_id):
    env = rllib_envs.make(env_id, render_mode="ansi")
    seen, is_over = env.reset(seed=3)[0], False
    assert any(word in env.render() for word in ("Round 1", "Instruction"))
    env.action_space.seed(0)
    while not is_over:
        action = env.action_space.sample()
        seen, _, ended, *_ = env.step(
            {agent: action[agent] for agent in seen} if isinstance(seen, dict) else action
        )
        is_over = ended["__all__"] if isinstance(ended, dict) else ended
    assert env.render().startswith("Move: ") and "Outcome: " in env.render()
    assert rllib_envs.make(env_id).render() is None
    with pytest.raises(InputError, match="render_mode"):
        rllib_envs.make(env_id, render_mode="human")


@pytest.mark.parametrize("env_id", ["Replay-v0", "ReplayMultiAgent-v0"])
def test_a_recording_renders_its_next_action(env_id):
    env = rllib_envs.make(env_id, dataset_path=STORED / "dataset", render_mode="ansi")
    env.reset(seed=0)
    shown, info = env.render(), env.step(None)[4]
    assert shown.endswith(f"after 0 steps. Recorded next: {info.get('agent_0', info)['data_action']}")


def test_weights_are_not_started_from_in_another_layout(stored_run, tmp_path):
    with pytest.raises(InputError, match="another layout"):
        train(
            open_run(stored_run).experiment.env,
            tmp_path,
            overrides={
                "start_from": stored_run,
                "frames": 2,
                "env_config": open_run(stored_run).experiment.env_config,
            },
        )


def test_show_prints_the_episode_that_eval_plays(stored_run):
    lines = list(episode_lines("Negotiation-v0", "time_based", None, 0, {}))
    grade = baseline("Negotiation-v0", "time_based", episodes=1)["trials"][0]["metrics"]["grade_mean"]
    assert lines[0].startswith("1. Round 1 of ") and f"grade {grade:.6g}," in lines[-1]
    assert "grade" in list(episode_lines(str(stored_run), None, None, 4, {}))[-1]


@pytest.mark.slow
def test_show_from_the_command_line():
    assert command("show", TICTACTOE, "--policy", "random").stdout.count("player_1: ") >= 3
