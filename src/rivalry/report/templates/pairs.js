"use strict";

const pairAddress = (pair) => `#pairs/${pair.layer}-${pair.feature_a}-${pair.feature_b}`;
const causalEffect = (pair) => (missing(pair.changed) ? null : pair.changed - pair.control_changed);
const signedPercent = (value) => (missing(value) ? "–" : (value < 0 ? "−" : "+") + percent(Math.abs(value)));
const tokenText = (token) => element("bdi", {}, token.trim() || JSON.stringify(token));

function pairLink(pair) {
  const side = (feature) => element("span", {}, `${feature.feature} `, element("small", {}, tokenText(feature.promotes[0])));
  return link(pairAddress(pair), side(pair.a), " vs ", side(pair.b));
}

function listPairs(view, study) {
  addOptions(view.querySelector("[name=layer]"), study.pairs.map((pair) => pair.layer).sort((a, b) => a - b));
  const columns = [
    { title: "Pair", value: (pair) => pair.feature_a, show: (_, pair) => pairLink(pair) },
    { title: "Layer", value: (pair) => pair.layer, show: String, numeric: true },
    { title: "Correlation", value: (pair) => pair.correlation, show: fixed, numeric: true },
    { title: "Held out", value: (pair) => pair.held_out_correlation, show: fixed, numeric: true },
    { title: "Effect", value: causalEffect, show: signedPercent, numeric: true, largestFirst: true },
  ];
  const keeps = ({ layer, strength = 0, effect, kind, holds }) => (pair) =>
    Boolean(pair.split) === (kind === "split") &&
    (!layer || pair.layer === Number(layer)) &&
    -pair.correlation >= Number(strength) &&
    (!holds || pair.holds) &&
    (!effect || (!missing(pair.changed) && (effect === "steered" || causalEffect(pair) > 0)));
  return { rows: study.pairs, columns, keeps, addressOf: pairAddress, sort: "Held out" };
}

function pairScatter(pair, study) {
  const values = study.questions.map(({ question, entropy }, row) => ({ a: pair.a.at(row), b: pair.b.at(row), entropy, question }));
  const axis = (field, feature) => ({ field, type: "quantitative", title: `Feature ${feature.feature}`, scale: { padding: 8, nice: false }, axis: { tickCount: 5, gridColor: "#EEF0F3" } });
  return {
    data: { values: values.filter(({ a, b }) => a || b) },
    height: 240,
    mark: { type: "circle", size: 26, opacity: 0.75 },
    encoding: {
      x: axis("a", pair.a),
      y: axis("b", pair.b),
      color: { field: "entropy", type: "quantitative", title: "Entropy", scale: { scheme: "viridis", domain: [0, 1] }, legend: { gradientThickness: 8, orient: "top", titleOrient: "left", gradientLength: 120 } },
      tooltip: [{ field: "question" }, { field: "entropy", format: ".2f" }],
    },
    config: { view: { stroke: null }, axis: { titleFontWeight: "normal" }, legend: { titleFontWeight: "normal" } },
  };
}

function describeSide(feature, rival, rate, study) {
  const lead = (row) => feature.at(row) - rival.at(row);
  const fires = study.questions.filter(({ row }) => feature.at(row)).sort((a, b) => lead(b.row) - lead(a.row));
  const page = feature.neuronpedia && element("a", { href: feature.neuronpedia, rel: "noreferrer" }, "See it on Neuronpedia");
  return element(
    "section",
    {},
    heading(`Feature ${feature.feature}`),
    muted(`Fires on ${percent(rate)} of questions. Of the tokens that open answers, it promotes:`),
    chips(feature.promotes.map(tokenText)),
    muted("It does best against the other on:"),
    element("ul", {}, fires.slice(0, 5).map((question) => element("li", {}, questionLink(question)))),
    page ? element("p", {}, page) : null,
  );
}

function describeSteering(pair, study) {
  if (missing(pair.changed)) return [muted("This pair was not steered. Sort by effect to find those that were.")];
  const rows = study.changes
    .filter((change) => change.pair === pair.pair)
    .map(({ row, sign, before, after }) => [questionLink(study.questions[row]), String(sign > 0 ? pair.feature_a : pair.feature_b), userText(before), userText(after)]);
  return [
    muted(`Its axis changed ${percent(pair.changed)} of answers, and its matched control's ${percent(pair.control_changed)}.`),
    rows.length ? element("div", { className: "scroll" }, plainTable(["Question", "Towards", "Before", "After"], rows)) : null,
  ];
}

function showPair(panel, address, study) {
  const pair = study.pairs.find((each) => pairAddress(each) === address);
  if (!pair) return false;
  const chart = element("div", { className: "chart", id: "pair" });
  panel.append(
    element("h2", { tabIndex: -1 }, `Features ${pair.feature_a} and ${pair.feature_b}, layer ${pair.layer}`),
    ...(pair.split ? [muted("These two fire together far more than chance. They are one feature split in two, and not competing concepts.")] : []),
    facts([
      ["Correlation within groups", fixed(pair.correlation)],
      ["On other questions", `${fixed(pair.held_out_correlation)}, ${pair.holds ? "holds" : "not confirmed"}`],
      ["Both fire", percent(pair.rate_together)],
    ]),
    chart,
    muted("A dot for each question on which either fires. Dots along the axes are those where only one does."),
    element("div", { className: "sides" }, describeSide(pair.a, pair.b, pair.rate_a, study), describeSide(pair.b, pair.a, pair.rate_b, study)),
    element("section", {}, heading("Answers before and after steering"), describeSteering(pair, study)),
  );
  drawChart(chart, pairScatter(pair, study), "canvas");
  return true;
}
