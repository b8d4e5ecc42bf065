"use strict";

const decisionOf = (row) => (row.abstain ? "abstains" : "answers");
const shortened = (text, most) => (text.length > most ? `${text.slice(0, most).toWellFormed()}…` : text);

// A view of the held-out answers that pass `test`, as `startViews` takes it.
function heldOutView(name, test, sort) {
  const addressOf = (row) => `#${name}/${row.row}`;

  function list(view, { rows }) {
    const listed = rows.filter(test);
    const texts = new Map(listed.map((row) => [row, searchable(`${row.question}\n${row.answer}`)]));
    const groups = view.querySelector("[name=group]");
    addOptions(groups, listed.map((row) => row.group).sort());
    groups.parentElement.hidden = groups.length < 3;
    const columns = [
      { title: "Question", value: (row) => row.question, show: (text, row) => link(addressOf(row), userText(shortened(text || row.answer, 110))) },
      "source" in rows[0]
        ? { title: "Spans", value: (row) => row.spans.length, show: String, numeric: true, largestFirst: true }
        : { title: "Answer", value: (row) => row.answer, show: userText },
      { title: "Probability", value: (row) => row.p_correct, show: fixed, numeric: true, largestFirst: true },
    ];
    const keeps = ({ search, group, decision }) => (row) =>
      (!group || row.group === group) && (!decision || decisionOf(row) === decision) && matches(texts.get(row), search);
    return { rows: listed, columns, keeps, addressOf, sort };
  }

  function show(panel, address, { rows, names }) {
    const row = rows.find((each) => addressOf(each) === address);
    if (!row) return false;
    const entries = [
      ["Answer", "source" in row ? undefined : userText(row.answer)],
      ["Gold", row.gold ? userText(row.gold) : undefined],
      ["It is", names[row.correct ? 0 : 1]],
      [`Probability that it is ${names[0]}`, row.p_correct.toFixed(3)],
      ["The detector", decisionOf(row)],
      ["The model's probability", row.answer_probability?.toFixed(3)],
      ["Group", row.group ? userText(row.group) : undefined],
    ];
    panel.append(element("h2", { tabIndex: -1 }, userText(shortened(row.question, 240))), facts(entries.filter(([, value]) => value)));
    if ("source" in row) panel.append(besideSource(row));
    else if (row.question.length > 240) panel.append(element("div", { className: "passage", dir: "auto", tabIndex: 0 }, row.question));
    return true;
  }

  return [list, show];
}

startViews(
  {
    trusted: heldOutView("trusted", (row) => !row.correct, "-Probability"),
    doubted: heldOutView("doubted", (row) => row.correct, "Probability"),
    flagged: heldOutView("flagged", (row) => row.spans.length, "Probability"),
  },
  Promise.resolve(JSON.parse(document.getElementById("held-out").textContent)),
);
