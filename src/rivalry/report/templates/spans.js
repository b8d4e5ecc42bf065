"use strict";

const segments = (text, granularity) => [...new Intl.Segmenter(undefined, { granularity }).segment(text)];
const wordsOf = (text) => new Set(segments(searchable(text), "word").filter((each) => each.isWordLike).map((each) => each.segment));

// The response, cut wherever a flagged or a marked span starts or ends. `choose` hears of the one that has the focus.
function withSpans({ answer, spans, marked }, choose) {
  const characters = [...answer]; // offsets count code points, and a string's own indices don't
  const all = [...spans, ...(marked ?? [])];
  const cuts = [...new Set([0, characters.length, ...all.flatMap(({ start, end }) => [start, end])])].sort((a, b) => a - b);
  return cuts.slice(1).map((end, n) => {
    const covers = (span) => span.start <= cuts[n] && end <= span.end;
    const [flag, mark] = [spans.find(covers), marked?.find(covers)];
    const text = characters.slice(cuts[n], end).join("");
    if (!flag && !mark) return text;
    const whole = characters.slice((flag ?? mark).start, (flag ?? mark).end).join("");
    const note = [flag && `Flagged, with a probability of ${fixed(flag.p_wrong)} that it is wrong.`, mark && "Marked wrong in the log."].filter(Boolean).join(" ");
    const className = [flag && "flagged", mark && "marked"].filter(Boolean).join(" ");
    return element("mark", { className, title: note, tabIndex: 0, onfocus: () => choose(whole, note) }, text);
  });
}

// The place of the sentence that shares most with a text, where a rare word counts for more. -1 if none shares any.
function nearest(sentences, text) {
  const words = sentences.map(wordsOf);
  const weights = [...wordsOf(text)].map((word) => [word, 1 / words.filter((each) => each.has(word)).length]);
  const scores = words.map((each) => weights.reduce((sum, [word, weight]) => sum + (each.has(word) ? weight : 0), 0));
  const best = scores.reduce((a, b) => Math.max(a, b), 0);
  return best ? scores.indexOf(best) : -1;
}

function besideSource(row) {
  const sentences = segments(row.source, "sentence").map((each) => each.segment);
  const source = element("div", { className: "passage source", dir: "auto", tabIndex: 0 }, sentences.map((each) => element("span", {}, each)));
  const status = element("p", { className: "muted", role: "status" });
  const choose = (text, note) => {
    const found = source.children[nearest(sentences, text)];
    source.querySelector(".nearest")?.classList.remove("nearest");
    found?.classList.add("nearest");
    if (found) source.scrollTop = found.offsetTop - source.clientHeight / 3;
    status.textContent = `${note} ${found ? "The source's nearest sentence, by shared words, is shaded." : "The source has none of its words."}`;
  };
  const response = element("div", { className: "passage response", dir: "auto", tabIndex: 0 }, withSpans(row, choose));
  if (response.querySelector("mark")) status.textContent = "Select a span to look for it in the source.";
  const legend = muted(element("mark", { className: "flagged" }, "Flagged"), " ", row.marked ? element("mark", { className: "marked" }, "Marked wrong in the log") : null);
  return element(
    "div",
    { className: "sides" },
    element("section", {}, heading("Response"), response, legend, status),
    element("section", {}, heading("Source"), row.source ? source : muted("The conversation has none.")),
  );
}
