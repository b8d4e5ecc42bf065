"use strict";

// `right` and `wrong` are the probabilities of the held-out answers of each kind.
function startThreshold(place, { right, wrong, stored, names }) {
  const BINS = 50;
  const [slider, number] = place.querySelectorAll("input");
  const count = (values, from, below = Infinity) => values.filter((value) => value >= from && value < below).length;
  const share = (part, whole) => [whole ? `${((100 * part) / whole).toFixed(1)}%` : "–", element("small", {}, `${part.toLocaleString("en")} of ${whole.toLocaleString("en")}`)];

  function drawHistogram() {
    const bins = [right, wrong].map((values) => Array.from({ length: BINS }, (_, n) => count(values, n / BINS, n + 1 < BINS ? (n + 1) / BINS : Infinity)));
    bins.forEach((counts, side) => {
      const highest = Math.max(...counts, 1);
      const bar = (size, n) => element("i", { title: `${fixed(n / BINS)} to ${fixed((n + 1) / BINS)}: ${size} ${names[side]}`, style: `height: ${(100 * size) / highest}%` });
      place.querySelector(".histogram").append(element("div", { className: side ? "wrong" : "right", style: `flex: ${highest}` }, counts.map(bar)));
    });
  }

  function show(threshold, typed = false) {
    const [good, bad] = [count(right, threshold), count(wrong, threshold)];
    slider.value = threshold;
    if (!typed) number.value = Number(threshold.toPrecision(4));
    place.querySelector(".cut").style.width = `${100 * threshold}%`;
    place.querySelector(".figures").replaceChildren(
      facts([
        ["Answered", share(good + bad, right.length + wrong.length)],
        [`Of those, ${names[1]}`, share(bad, good + bad)],
        [`Withheld, of the ${names[1]}`, share(wrong.length - bad, wrong.length)],
        [`Withheld, of the ${names[0]}`, share(right.length - good, right.length)],
      ].map(([name, parts]) => [name, element("span", {}, parts)])),
    );
    place.querySelector("#command").textContent = `rivalry threshold DETECTOR --threshold ${number.value}`;
  }

  function route() {
    const asked = parseFloat(new URLSearchParams(location.hash.slice(1)).get("threshold"));
    show(asked >= 0 && asked <= 1 ? asked : (stored ?? 0.5));
  }

  place.oninput = ({ target }) => target.value && target.validity.valid && show(target.valueAsNumber, target === number);
  place.onchange = ({ target }) => target.value && target.validity.valid && history.replaceState(null, "", `#threshold=${target.value}`);
  place.onsubmit = (event) => event.preventDefault();
  place.onreset = (event) => {
    event.preventDefault();
    history.replaceState(null, "", "#");
    route();
  };
  addEventListener("hashchange", route);
  drawHistogram();
  route();
}

startThreshold(document.getElementById("threshold"), JSON.parse(document.getElementById("scores").textContent));
