"""What each outcome means, for the dashboard and the manual."""

MEANINGS = {
    "action_agreement": "The share of steps on which the policy chose the recorded action.",
    "action_error": "For continuous actions, the mean absolute difference from the recorded ones.",
    "recorded_return": "The sum of the recorded rewards, which no policy changes.",
    "steps": "The episode's length.",
    "invalid_actions": "The actions that were outside the space.",
}
