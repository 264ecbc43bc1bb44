"""TRL's real `GRPOTrainer`. The other trainers' pins clash with ours, so their tests are in slim/tests."""

import json
import runpy

import pytest
from support import ROOT

from rllib_envs import InputError, trainers

pytestmark = pytest.mark.slow
episodes = runpy.run_path(str(ROOT / "slim/tests/episodes.py"))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It is tiny, and has a real chat template with tools."""
    import transformers
    from language_support import write_model
    from trl.chat_template_utils import qwen2_5_chat_template

    folder = write_model(tmp_path_factory.mktemp("tools"), max_position_embeddings=30_000, vocab_size=610)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_special_tokens({"eos_token": "<|im_end|>"})
    tokenizer.chat_template = qwen2_5_chat_template
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRL_EXPERIMENTAL_SILENCE", "1")


@pytest.mark.parametrize("env_id", episodes["ENVS"])
def test_a_group_plays_one_episode_and_is_paid_what_the_env_pays(model, env_id):
    import trl

    turns, outcome = episodes["played"](env_id, 0)

    class Scripted(trl.GRPOTrainer):
        """The first of the group plays the baseline's replies, and the second stops at once."""

        def _generate_single_turn(self, prompt_ids, *_, **__):
            texts, replies = self.processing_class.batch_decode(prompt_ids), []
            for place, text in enumerate(texts):
                turn = text.count("<tool_response>\n")
                call = "Done."
                if not place and turn < len(turns):
                    assert turns[turn][0] in text
                    call = json.dumps({"name": "send", "arguments": {"reply": turns[turn][1]}})
                    call = f"<tool_call>\n{call}\n</tool_call>"
                replies.append(self.processing_class.encode(f"{call}<|im_end|>"))
            return replies, None, None

    sizes = {"per_device_train_batch_size": 2, "num_generations": 2, "max_completion_length": 20_000}
    args = trl.GRPOConfig(max_steps=1, logging_steps=1, bf16=False, report_to="none", **sizes)
    trainer = Scripted(model, args=args, **trainers.for_trl(env_id, episodes=1))
    trainer.train()
    log, paid = trainer.state.log_history[0], sum(turn[2] for turn in turns)
    assert log["rewards/episode_return/mean"] == pytest.approx(paid / 2)
    assert (log["grad_norm"] > 0) == (paid > 0)
    logged = {key.removeprefix("outcome/"): value for key, value in log.items() if key.startswith("outcome/")}
    assert logged == pytest.approx(episodes["metrics_of"](outcome) | {"finished": 0.5})


def test_the_manuals_snippet_runs(model):
    code = episodes["snippet"]("TRL").replace("Qwen/Qwen2.5-1.5B-Instruct", model)
    names = {}
    exec(code.replace("max_steps=100", "max_steps=1, bf16=False").replace("4096", "4"), names)
    assert names["trainer"].state.global_step == 1


def test_an_env_with_several_agents_is_refused():
    with pytest.raises(InputError, match="not a single-agent text env"):
        trainers.for_trl("NegotiationDuelText-v0")
