// An episode to read, move by move.

// A text env states its rules again in every observation.
function withoutRepeats(observation, before) {
  const [now, then] = [observation, before].map((text) => (text ?? "").split("\n\n"));
  const first = now.findIndex((paragraph, at) => paragraph !== then[at]);
  return first > 0 ? ["[…]", ...now.slice(first)].join("\n\n") : observation;
}

function episode({ steps, more, final_observation: final, outcome, ending }) {
  const said = (className, who, text) => element("div", { className }, element("b", {}, who), element("pre", {}, text));
  const turns = steps.flatMap(({ who, observation, reply, refused }, at) => [
    said("seen", `${who} sees`, withoutRepeats(observation, steps.findLast((step, n) => n < at && step.who === who)?.observation)),
    said(who === steps[0].who ? "said" : "said other", `${who} plays`, reply),
    refused && said("said refused", "The move is refused", refused),
  ]);
  const last = more ? note("Later steps are left out.") : final && said("seen", "The last observation", final);
  return [turns, last, element("p", { className: "ending" }, ending), note(outcome)];
}
