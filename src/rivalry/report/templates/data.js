"use strict";

function unpack(id) {
  const text = atob(document.getElementById(id).textContent);
  const bytes = new Uint8Array(text.length);
  for (let n = 0; n < text.length; n++) bytes[n] = text.charCodeAt(n);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
}

async function loadStudy() {
  const [tables, buffer] = await Promise.all([unpack("packed-tables").json(), unpack("packed-activations").arrayBuffer()]);
  const records = ({ columns, data }) => data.map((row) => Object.fromEntries(columns.map((name, n) => [name, row[n]])));
  const study = Object.fromEntries(Object.entries(tables).map(([name, table]) => [name, records(table)]));
  const count = study.questions.length;
  study.questions.forEach((question, row) => (question.row = row));
  const features = new Map();
  study.features.forEach((feature, n) => {
    const levels = new Uint8Array(buffer, n * count, count);
    feature.at = (row) => (levels[row] * feature.peak) / feature.levels;
    features.set(`${feature.layer}-${feature.feature}`, feature);
  });
  for (const pair of study.pairs) {
    pair.a = features.get(`${pair.layer}-${pair.feature_a}`);
    pair.b = features.get(`${pair.layer}-${pair.feature_b}`);
  }
  for (const contest of study.contests) {
    contest.question = study.questions[contest.row];
    contest.question.contest = contest;
  }
  linkContests(study);
  return study;
}
