"use strict";

const contestAddress = (rivals) => `#contests/${rivals.number}`;
const versus = (rivals) => [userText(rivals.first), " vs ", userText(rivals.second)];

// Gives each two answers that meet their contests, and each contest its two answers.
function linkContests({ rivals: all, contests }) {
  const met = Map.groupBy(contests, ({ winner, loser }) => JSON.stringify([winner, loser]));
  const between = (winner, loser) => met.get(JSON.stringify([winner, loser])) ?? [];
  all.forEach((rivals, number) => {
    const contests = [...between(rivals.first, rivals.second), ...between(rivals.second, rivals.first)];
    const steered = contests.filter((contest) => !missing(contest.steered_to));
    const turned = steered.length ? steered.filter(({ went }) => went === "loser").length / steered.length : null;
    Object.assign(rivals, { number, contests, steered: steered.length, turned });
    contests.forEach((contest) => (contest.rivals = rivals));
  });
}

function listContests(view, study) {
  addOptions(view.querySelector("[name=group]"), study.contests.map(({ question }) => question.group).sort());
  const columns = [
    { title: "Answers", value: (rivals) => rivals.first, show: (_, rivals) => link(contestAddress(rivals), ...versus(rivals)) },
    { title: "Meet", value: (rivals) => rivals.contests.length, show: String, numeric: true, largestFirst: true },
    { title: "First wins", value: (rivals) => rivals.first_wins, show: String, numeric: true, largestFirst: true },
    { title: "Steered", value: (rivals) => rivals.steered, show: String, numeric: true, largestFirst: true },
    { title: "Turned", value: (rivals) => rivals.turned, show: percent, numeric: true, largestFirst: true },
  ];
  const keeps = ({ search, group }) => (rivals) =>
    matches(searchable(`${rivals.first}\n${rivals.second}`), search) &&
    (!group || rivals.contests.some(({ question }) => question.group === group));
  return { rows: study.rivals, columns, keeps, addressOf: contestAddress, sort: "-Meet" };
}

function describeAnswer(answer, study) {
  const features = study.answer_features.filter((each) => each.answer === answer);
  if (!features.length) return null;
  const weighted = features.map(({ feature, weight }) => element("span", {}, `${feature} `, element("small", { className: "muted" }, `×${Number(weight.toPrecision(2))}`)));
  return element("section", {}, heading(userText(answer)), muted(`Its best features at layer ${features[0].layer}, with their weights:`), chips(weighted));
}

function showContest(panel, address, study) {
  const rivals = study.rivals[Number(address.split("/")[1])];
  if (!rivals) return false;
  const rows = rivals.contests.toSorted((a, b) => missing(a.steered_to) - missing(b.steered_to)).map(({ question, winner, winner_samples, loser_samples, steered_to }) => [
    questionLink(question),
    userText(winner),
    `${winner_samples}:${loser_samples}`,
    missing(steered_to) ? "–" : userText(steered_to),
  ]);
  panel.append(
    element("h2", { tabIndex: -1 }, versus(rivals)),
    element("div", { className: "sides" }, [rivals.first, rivals.second].map((answer) => describeAnswer(answer, study))),
    heading("Where they meet"),
    muted("Samples are the winner's and the loser's. Only held-out contests were steered, towards the loser."),
    element("div", { className: "scroll" }, plainTable(["Question", "Winner", "Samples", "When steered"], rows)),
  );
  return true;
}

function describeContest({ contest }) {
  if (!contest) return [];
  const { winner, loser, winner_samples, loser_samples, steered_to, rivals } = contest;
  return [
    heading("Its contest"),
    element(
      "p",
      {},
      [userText(winner), " won over ", userText(loser), `. They had ${winner_samples} and ${loser_samples} of the samples. `],
      missing(steered_to) ? null : ["Steered towards the loser, the model said ", userText(steered_to), ". "],
      link(contestAddress(rivals), "See where else they meet."),
    ),
  ];
}
