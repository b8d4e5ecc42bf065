"use strict";

const questionAddress = (question) => `#questions/${question.row}`;
const questionLink = (question) => link(questionAddress(question), userText(question.question));
const gradeOf = (correct) => (missing(correct) ? "ungraded" : correct ? "right" : "wrong");
const gradeMark = (correct) => element("span", { className: `grade ${gradeOf(correct)}` }, gradeOf(correct));
const isGraded = (study) => study.questions.some(({ correct }) => !missing(correct));

function listQuestions(view, study) {
  addOptions(view.querySelector("[name=group]"), study.questions.map((question) => question.group).sort());
  const texts = study.questions.map(({ question, answer, gold }) => searchable([question, answer, ...gold].join("\n")));
  const columns = [
    { title: "Question", value: (row) => row.question, show: (_, row) => questionLink(row) },
    { title: "Answer", value: (row) => row.answer, show: userText },
    ...(isGraded(study) ? [{ title: "Grade", value: (row) => row.correct, show: gradeMark }] : []),
    { title: "Confidence", value: (row) => row.answer_probability, show: fixed, numeric: true, largestFirst: true },
    { title: "Entropy", value: (row) => row.entropy, show: fixed, numeric: true },
    { title: "Rivalry", value: (row) => row.rivalry, show: fixed, numeric: true },
  ];
  const keeps = ({ search, group, grade, confidence, condition }) => (question) =>
    (!group || question.group === group) &&
    (!grade || gradeOf(question.correct) === grade) &&
    (!confidence || question.answer_probability >= Number(confidence)) &&
    (!condition || question.condition === condition) &&
    matches(texts[question.row], search);
  return { rows: study.questions, columns, keeps, addressOf: questionAddress };
}

function describeSamples(title, counts) {
  const chip = ([text, count]) => element("span", {}, userText(text), count > 1 && element("b", {}, ` ×${count}`));
  return counts.length ? [heading(title), chips(counts.map(chip))] : [];
}

function describeRivals({ row }, study) {
  const MOST = 12;
  const rivals = study.pairs.filter((pair) => !pair.split);
  const both = rivals.filter((pair) => pair.a.at(row) && pair.b.at(row));
  const one = rivals.filter((pair) => !pair.a.at(row) !== !pair.b.at(row));
  const size = (value) => (value ? value.toPrecision(2).replace(/.+e.+/, Number) : "–");
  const rows = [...both, ...one].slice(0, MOST).map((pair) => [pairLink(pair), String(pair.layer), size(pair.a.at(row)), size(pair.b.at(row))]);
  return [
    heading("Rival features active here"),
    muted(`Of the listed pairs, ${both.length} have both sides active and ${one.length} have one. Those with both come first, strongest first.`),
    ...(rows.length ? [element("div", { className: "scroll" }, plainTable(["Pair", "Layer", "First", "Second"], rows))] : []),
  ];
}

function showQuestion(panel, address, study) {
  const question = study.questions[Number(address.split("/")[1])];
  if (!question) return false;
  const gold = question.gold.map(userText).concat(question.more_gold ? [`and ${question.more_gold} more`] : []);
  panel.append(
    element("h2", { tabIndex: -1 }, userText(question.question)),
    element("p", { className: "answer" }, userText(question.answer), " ", isGraded(study) && gradeMark(question.correct)),
    facts([
      ["Entropy", fixed(question.entropy)],
      ["Softmax confidence", fixed(question.softmax_confidence)],
      ["Answer probability", fixed(question.answer_probability)],
      ["Rivalry", fixed(question.rivalry)],
      ["Group", userText(question.group)],
    ]),
    ...describeContest(question),
    ...(gold.length ? [heading("Gold answers"), chips(gold)] : []),
    ...describeSamples("Sampled first words", question.first_words),
    ...describeSamples("Sampled answers", question.sampled_answers),
    ...describeRivals(question, study),
  );
  return true;
}
