"""The `-v0` text envs, in which a move has no `tone`, and words in its message pick one."""

import re
from collections.abc import Callable

from pydantic import Field

from rllib_envs.tasks.negotiation.arguments import DuelArguments, TextArguments

FIRM_CUES = (
    "final offer",
    "competitor",
    "competitors",
    "take it or leave it",
    "walk away",
    "unacceptable",
    "non-negotiable",
    "insist",
)
WARM_CUES = ("appreciate", "partnership", "thank", "thanks", "together", "mutual", "long-term", "understand")
TONE_EXAMPLES = ("I appreciate your help with this.", "Here is where I stand.", "I insist on this.")


def _cue_pattern(cues: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile(r"\b(?:{})\b".format("|".join(cue.replace(" ", r"\s+") for cue in cues)))


_FIRM, _WARM = _cue_pattern(FIRM_CUES), _cue_pattern(WARM_CUES)


def tone_by_cues(message: str) -> str:
    folded = message.casefold()
    return "firm" if _FIRM.search(folded) else "warm" if _WARM.search(folded) else "neutral"


class CueArguments(TextArguments):
    tone_classifier: Callable[[str], str] | None = Field(
        None,
        description="a function from a message to `warm`, `neutral` or `firm`; by default, cue words decide",
    )

    @property
    def classifier(self) -> Callable[[str], str]:
        return self.tone_classifier or tone_by_cues


class DuelCueArguments(DuelArguments, CueArguments):
    pass
