"""GRPO as an RLlib algorithm."""

import os
import re

import numpy as np
import pytest
import torch
from language_support import ANSWERS, Compass, write_compass_model, write_model
from ray import tune
from ray.rllib.callbacks.callbacks import RLlibCallback

from rllib_envs import InputError
from rllib_envs.callbacks import NegotiationMetrics
from rllib_envs.experiments import add_metrics, baseline
from rllib_envs.grpo import GRPO, GRPOConfig, GRPOLearner
from rllib_envs.grpo.episodes import TRAJECTORIES

pytestmark = pytest.mark.usefixtures("ray_cluster")


@pytest.fixture(scope="module")
def compass_model(tmp_path_factory):
    return write_compass_model(tmp_path_factory.mktemp("compass"))


def compass(model, **training):
    config = GRPOConfig().environment(Compass).language_model(model).debugging(seed=0)
    return add_metrics(config.training(**{"groups": 8, "max_tokens": 2, "lr": 5e-3} | training))


def negotiation(model, env="NegotiationText-v0", **training):
    config = GRPOConfig().environment(env, env_config={"prompt": "brief"}).debugging(seed=0)
    config.language_model(model, lora_layers=1, cache_mib=50)
    return add_metrics(
        config.training(**{"groups": 4, "group_size": 4, "constrain": True, "max_tokens": 60} | training)
    )


@pytest.fixture
def build():
    built = []
    yield lambda config: built.append(config.build_algo()) or built[-1]
    for algorithm in built:
        algorithm.stop()


def weights(module):
    return np.concatenate([each.ravel() for each in module.get_state().values()])


@pytest.mark.parametrize("advantage", ["group", "turn", "gigpo"])
def test_a_tiny_model_learns_two_turns_of_free_text(build, compass_model, advantage):
    config = compass(
        compass_model, advantage=advantage, minibatches=2, entropy_coeff=[[0, 0.3], [6000, 0.05]]
    )
    algorithm = build(config.evaluation(evaluation_duration=100))
    assert algorithm.evaluate()["env_runners"]["outcome"]["right_mean"] < 0.4
    for _ in range(60):
        result = algorithm.train()
    assert algorithm.evaluate()["env_runners"]["outcome"]["right_mean"] >= 0.9
    assert algorithm.get_module().forward_inference({"obs": list(ANSWERS)})["actions"] == list(
        ANSWERS.values()
    )
    assert result["num_env_steps_sampled_lifetime"] == 60 * 128


def test_workers_and_micro_batches_do_not_change_the_update(build, tiny_model):
    def trained(config):
        algorithm = build(config.language_model(whitened_directions=4).training(**settings))
        algorithm.learner_group.set_weights(
            start.setdefault("weights", algorithm.learner_group.get_weights())
        )
        results = [algorithm.train() for _ in range(2)]
        each = algorithm.learner_group.foreach_learner(lambda learner: weights(learner.language_module))
        return [result.get() for result in each], results[-1]

    start, settings = (
        {},
        {"lr": 1e-3, "minibatches": 2, "kl_coeff": 0.1, "form_coeff": 0.1, "entropy_coeff": 0.1},
    )
    (alone,), result = trained(negotiation(tiny_model))
    spread = negotiation(tiny_model, micro_batch_tokens=100).env_runners(num_env_runners=2)
    (first, second), other = trained(spread.learners(num_learners=2))
    before = np.concatenate([each.ravel() for each in start["weights"]["default_policy"].values()])
    assert (first == second).all() and np.median(abs(alone - before)) > 1e-4
    assert np.quantile(abs(first - alone), 0.9) < 2e-5
    assert other["env_runners"]["negotiation"]["episodes"] == 16
    assert other["env_runners"]["negotiation"]["grade_mean"] == pytest.approx(result["score"])
    for name in ("total_loss", "kl", "form_loss", "gradient_norm"):
        ours, theirs = (each["learners"]["default_policy"][name] for each in (result, other))
        assert ours == pytest.approx(theirs, rel=0.02) and ours != 0


def test_the_loss_is_trls(build, tiny_model, tmp_path):
    import datasets
    import peft
    import transformers
    import trl

    class Keeping(GRPOLearner):
        def compute_loss_for_module(self, *, batch, **others):
            batch["action_logp"] += torch.linspace(-0.6, 0.6, batch["tokens"])  # so that both clips act
            batch["advantages"] = torch.tensor(
                [(-1.0) ** n for n, s in enumerate(batch["samples"]) for _ in s.choices]
            )
            self.language_module.model.save(tmp_path)
            self.kept = batch, super().compute_loss_for_module(batch=batch, **others)
            return self.kept[1]

    config = negotiation(
        tiny_model, constrain=False, max_tokens=5, groups=1, kl_coeff=0.3, temperature=0.8, lr=0.02
    )
    config.language_model(cache_mib=0).training(micro_batch_tokens=10**6).learners(learner_class=Keeping)
    algorithm = build(config)
    result = [algorithm.train() for _ in range(2)][-1]["learners"]["default_policy"]
    batch, loss = algorithm.learner_group._learner.kept
    assert result["kl"] > 0.01 and result["clipped_rate"] > 0.1

    def padded(rows, side="right"):
        return torch.nn.utils.rnn.pad_sequence([torch.as_tensor(row) for row in rows], True, 0, side)

    samples, base = batch["samples"], transformers.AutoModelForCausalLM.from_pretrained(tiny_model)
    lengths = [len(sample.tokens) for sample in samples]
    settings = {
        "beta": 0.3,
        "epsilon": 0.2,
        "epsilon_high": 0.28,
        "temperature": 0.8,
        "use_bias_correction_kl": False,
    }
    trainer = trl.GRPOTrainer(
        peft.PeftModel.from_pretrained(base, tmp_path, is_trainable=True),
        reward_funcs=lambda completions, **_: [0.0] * len(completions),
        train_dataset=datasets.Dataset.from_dict({"prompt": ["a"]}),
        args=trl.GRPOConfig(tmp_path / "trl", use_cpu=True, bf16=False, report_to="none", **settings),
    )
    inputs = {
        "prompt_ids": padded([s.prompt for s in samples], "left"),
        "prompt_mask": padded([[1] * len(s.prompt) for s in samples], "left"),
        "completion_ids": padded([s.tokens for s in samples]),
        "completion_mask": padded([[1] * length for length in lengths]),
        "advantages": torch.tensor([(-1.0) ** n for n in range(len(samples))]),
        "old_per_token_logps": padded(batch["action_logp"].split(lengths)),
        "ref_per_token_logps": padded(batch["reference_logp"].split(lengths)),
        "num_items_in_batch": torch.tensor(sum(lengths)),
    }
    assert trainer.compute_loss(trainer.model.eval(), inputs).item() == pytest.approx(
        float(loss.detach()), rel=1e-3
    )


def test_a_restored_algorithm_goes_on_as_an_unbroken_one_does(build, tiny_model, tmp_path):
    config = negotiation(
        tiny_model, lr=[[0, 1e-2], [500, 1e-3]], warm_start="time_based", warm_start_episodes=8
    )
    algorithm = build(config.language_model(whitened_directions=4))
    algorithm.train(), algorithm.train()
    restored = GRPO.from_checkpoint(algorithm.save_to_path(tmp_path))
    results = [each.train() for each in (algorithm, restored)]
    assert [r["training_iteration"] for r in results] == [3, 3] and results[0]["score"] == results[1]["score"]
    assert weights(restored.get_module()) == pytest.approx(weights(algorithm.get_module()), abs=1e-4)
    restored.stop()
    state = algorithm.learner_group.get_weights()["default_policy"]
    assert len(state) == 14 and all(".layers.1." in name and ".lora_" in name for name in state)


def test_tune_searches_it_and_eval_opens_the_folder(tiny_model, tmp_path):
    config = negotiation(tiny_model, lr=tune.grid_search([1e-3, 1e-2]), constrain_evaluation=True)
    run_config = tune.RunConfig(
        name="tuned",
        storage_path=tmp_path,
        stop={"training_iteration": 2},
        checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=True),
        verbose=0,
    )
    results = tune.Tuner(GRPO, param_space=config, run_config=run_config).fit()
    rates = {
        each.metrics["learners"]["default_policy"]["default_optimizer_learning_rate"] for each in results
    }
    assert sorted(rates) == pytest.approx([1e-3, 1e-2])
    summary = baseline(
        "NegotiationText-v0", tmp_path / "tuned", episodes=5, overrides={"env_config.prompt": "brief"}
    )
    assert summary["trials"][0]["usage"]["invalid_reply_rate"] == 0


def test_callbacks_hear_every_step_and_a_group_shares_its_start(build, tiny_model):
    heard = []

    class Listening(RLlibCallback):
        def on_episode_start(self, *, episode, **_):
            heard.append(("start", episode.get_infos(0)["observation"]["metadata"]["episode_id"]))

        def on_episode_step(self, *, episode, **_):
            heard.append(("step", episode.get_rewards(-1)))

    result = build(negotiation(tiny_model).callbacks([NegotiationMetrics, Listening])).train()
    starts, rewards = ([value for kind, value in heard if kind == wanted] for wanted in ("start", "step"))
    assert sorted(map(starts.count, set(starts))) == [4] * 4
    assert len(rewards) == result["num_env_steps_sampled_lifetime"]
    assert sum(rewards) / 16 == pytest.approx(result["env_runners"]["negotiation"]["grade_mean"])


@pytest.mark.parametrize(
    ("seating", "roles"),
    [
        ({}, {"buyer", "supplier"}),
        ({"opponent": "time_based"}, {"buyer"}),
        ({"opponent": "time_based", "role": "Supplier"}, {"supplier"}),
    ],
)
def test_in_the_duel_each_seat_is_paid_its_own(build, tiny_model, seating, roles):
    episodes = build(negotiation(tiny_model, "NegotiationDuelText-v0", **seating)).env_runner.sample(
        num_episodes=12
    )
    seen = set()
    for episode in episodes:
        outcome = episode.get_infos(-1)["outcome"]
        assert outcome["invalid_actions"] == 0
        for trajectory in episode.custom_data[TRAJECTORIES]:
            seen.add(role := trajectory.group[1])
            pay = outcome["grade" if role == "buyer" else "supplier_utility"]
            assert sum(trajectory.rewards) == pytest.approx(pay)
    assert seen == roles and any(episode.get_return() for episode in episodes)


def test_a_warm_start_copies_its_teacher(build, tiny_model):
    config = negotiation(
        tiny_model, warm_start="accept", warm_start_episodes=64, warm_start_epochs=10, lr=0.01
    )
    algorithm = build(config.training(constrain_evaluation=True).evaluation(evaluation_duration=20))
    result = algorithm.train()
    assert (
        result["env_runners"]["negotiation"]["episodes"] == 0
    )  # the teacher's are not passed off as its own
    episodes = algorithm.env_runner.sample(num_episodes=20, explore=False)
    affordable = [e for e in episodes if int(re.search(r"Quote: (\d+)", e.get_observations(0))[1]) <= 53_000]
    assert {episode.get_actions(0) for episode in affordable} == {
        '{"move_type": "accept", "message": "I appreciate your help with this.", "terms": {}}'
    }


@pytest.mark.parametrize("runners", [0, 1])
def test_an_env_that_raises_is_named(build, compass_model, runners):
    config = (
        compass(compass_model).environment(env_config={"fails_at": 3}).env_runners(num_env_runners=runners)
    )
    algorithm = build(config)
    algorithm.train()
    with pytest.raises(
        InputError, match=r"the env raised KeyError: 'no such room' \(.*language_support.py, line"
    ):
        algorithm.train()


def test_a_reply_that_is_cut_off_is_not_played_and_counts_as_invalid(build, compass_model):
    config = compass(compass_model, max_tokens=1, constrain=True)
    episodes = build(config).env_runner.sample(num_episodes=16)
    assert {(episode.get_return(), *episode.get_actions()) for episode in episodes} == {(0, "", "")}
    assert all(all(episode.custom_data[TRAJECTORIES][0].invalid) for episode in episodes)


def test_remote_learners_sample_and_evaluate_for_the_main_process(build, compass_model):
    """They have the GPUs, when there are any."""
    config = compass(compass_model, constrain=True, constrain_evaluation=True).prompting(history=True)
    config.evaluation(evaluation_interval=1, evaluation_duration=20)
    here, there = build(config), build(config.copy(copy_frozen=False).learners(num_learners=1))
    there.learner_group.set_weights(here.learner_group.get_weights())
    results = [each.train() for each in (here, there)]
    assert len({(each["env_runners"]["outcome"]["right_mean"], each["score"]) for each in results}) == 1
    assert not any("model" in vars(runner.module) for runner in (there.env_runner, there.eval_env_runner))


def test_the_groups_of_a_runner_that_dies_are_played_once_it_is_back(build, compass_model, tmp_path):
    class Dying(RLlibCallback):
        def on_episode_start(self, **_):
            if (tmp_path / "die").exists():
                (tmp_path / "die").unlink()
                os._exit(1)

    config = compass(compass_model).env_runners(num_env_runners=1).callbacks(Dying)
    algorithm = build(
        config.fault_tolerance(delay_between_env_runner_restarts_s=0, max_num_env_runner_restarts=1)
    )
    (tmp_path / "die").touch()
    assert algorithm.train()["num_env_steps_sampled_lifetime"] == 128 and not (tmp_path / "die").exists()
    (tmp_path / "die").touch()
    algorithm.config._is_frozen, algorithm.config.env_runner_restore_timeout_s = False, 1
    with pytest.raises(InputError, match="every env runner has died"):
        algorithm.train()


def test_prompts_past_the_context_and_cut_off_replies_are_told_of(build, tmp_path, tiny_model, caplog):
    with pytest.raises(InputError, match=r"no episode could be played: .* do not fit the model's 100 tokens"):
        build(negotiation(write_model(tmp_path, max_position_embeddings=100))).train()
    result = build(negotiation(tiny_model, constrain=False, max_tokens=3, groups=1)).train()["env_runners"]
    assert result["replies_cut_off"] > 20 and "cut off at 3 tokens" in caplog.text


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda c: c.training(train_batch_size=64), "unknown training setting 'train_batch_size'"),
        (lambda c: c.training(group_size=1), "group_size"),
        (lambda c: c.training(lr=[[5, 1.0]]), "from step 0"),
        (lambda c: c.language_model(lora_layers=3), "has 2"),
        (lambda c: c.language_model("/no/such/model"), "cannot load the model"),
        (lambda c: c.environment("Negotiation-v0"), "is numeric"),
        (lambda c: c.training(opponent="accept"), "several agents"),
        (lambda c: c.training(warm_start="time_based", warm_start_episodes=2, max_tokens=9), "never finish"),
        (
            lambda c: c.learners(num_gpus_per_learner=1).env_runners(num_env_runners=1),
            "would sample on a CPU",
        ),
        (lambda c: c.prompting(sytem="a"), "did you mean 'system'"),
    ],
)
def test_a_mistake_is_named(build, tiny_model, change, cause):
    with pytest.raises(InputError, match=cause):
        build(change(negotiation(tiny_model))).train()


@pytest.mark.parametrize(
    ("env", "seating", "seats"),
    [
        ("SourcingText-v0", {}, 1),
        ("SourcingMarketText-v0", {}, 3),
        ("SourcingMarketText-v0", {"opponent": "equilibrium"}, 1),
    ],
)
def test_a_model_learns_to_bid_alone_against_itself_or_against_scripts(
    build, tiny_model, env, seating, seats
):
    config = GRPOConfig().environment(env).language_model(tiny_model, lora_layers=1).debugging(seed=0)
    config.training(groups=2, group_size=4, constrain=True, max_tokens=60, **seating)
    result = build(add_metrics(config)).train()["env_runners"]
    assert (result["sourcing"]["episodes"], result["sourcing"]["invalid_actions_max"]) == (8, 0)
    assert result["num_env_steps_sampled"] == 8 * seats
