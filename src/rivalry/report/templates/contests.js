"use strict";

const contestAddress = (rivals) => `#contests/${rivals.number}`;
const versus = (rivals) => [userText(rivals.first), " vs ", userText(rivals.second)];

// Each two answers that meet, commonest first. The first of the two is the one that wins more.
function groupContests(contests) {
  const met = Map.groupBy(contests, ({ winner, loser }) => JSON.stringify([winner, loser].sort()));
  return [...met.values()]
    .sort((a, b) => b.length - a.length)
    .map((contests, number) => {
      const wins = (answer) => contests.filter(({ winner }) => winner === answer).length;
      const [first, second] = [contests[0].winner, contests[0].loser].sort().sort((a, b) => wins(b) - wins(a));
      const steered = contests.filter((contest) => !missing(contest.steered_to));
      const turned = steered.length ? steered.filter(({ went }) => went === "loser").length / steered.length : null;
      const rivals = { number, first, second, contests, firstWins: wins(first), steered: steered.length, turned };
      contests.forEach((contest) => (contest.rivals = rivals));
      return rivals;
    });
}

function listContests(view, study) {
  addOptions(view.querySelector("[name=group]"), study.contests.map(({ question }) => question.group).sort());
  const columns = [
    { title: "Answers", value: (rivals) => rivals.first, show: (_, rivals) => link(contestAddress(rivals), ...versus(rivals)) },
    { title: "Meet", value: (rivals) => rivals.contests.length, show: String, numeric: true, largestFirst: true },
    { title: "First wins", value: (rivals) => rivals.firstWins, show: String, numeric: true, largestFirst: true },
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
  const rows = features.map(({ feature, weight }) => [String(feature), fixed(weight)]);
  return element("section", {}, element("h3", {}, "Features for ", userText(answer), `, layer ${features[0].layer}`), plainTable(["Feature", "Weight"], rows));
}

function showContest(panel, address, study) {
  const rivals = study.rivals[Number(address.split("/")[1])];
  if (!rivals) return false;
  const rows = rivals.contests.map(({ question, winner, winner_samples, loser_samples, steered_to }) => [
    questionLink(question),
    userText(winner),
    `${winner_samples}:${loser_samples}`,
    missing(steered_to) ? "–" : userText(steered_to),
  ]);
  panel.append(
    element("h2", { tabIndex: -1 }, versus(rivals)),
    muted("Samples are the winner's and the loser's. Only held-out contests were steered, towards the loser."),
    element("div", { className: "scroll" }, plainTable(["Question", "Winner", "Samples", "When steered"], rows)),
    element("div", { className: "sides" }, [rivals.first, rivals.second].map((answer) => describeAnswer(answer, study))),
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
