"use strict";

function startPicker(place, suggestions) {
  const MOST = 40;
  const search = place.querySelector("input");
  const texts = suggestions.map(({ question, typed }) => searchable([question, typed.first, typed.second].join("\n")));
  const item = ({ question, typed }) => {
    const rivals = typed.first ? element("small", {}, userText(typed.first), " vs ", userText(typed.second)) : null;
    return element("li", {}, link(addressOf({ typed }), userText(question.length > 300 ? `…${question.slice(-300)}` : question)), " ", rivals);
  };
  search.oninput = () => {
    const found = suggestions.filter((_, n) => matches(texts[n], search.value));
    place.querySelector("ul").replaceChildren(...found.slice(0, MOST).map(item));
    const many = `The first ${MOST} of ${found.length.toLocaleString("en")}, closest contests first.`;
    place.querySelector("[role=status]").textContent = found.length > MOST ? many : found.length ? "" : "No question matches.";
  };
  search.oninput();
  search.parentElement.hidden = suggestions.length < 10;
  place.hidden = !suggestions.length;
}
