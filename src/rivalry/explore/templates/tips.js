"use strict";

// The drawings carry titles, which a browser shows late, and never to a finger. This shows them at once.
function showTip({ target, clientX, clientY }) {
  const tip = document.getElementById("tip");
  const owner = target.closest("#scene :is([title], [data-tip], g, rect:has(title))");
  if (owner && !owner.dataset.tip) {
    owner.dataset.tip = owner.title || owner.querySelector("title").textContent;
    owner.removeAttribute("title");
    owner.querySelector(":scope > title")?.remove();
  }
  tip.hidden = !owner;
  if (!owner) return;
  tip.textContent = owner.dataset.tip;
  tip.style.left = `${Math.max(4, Math.min(clientX - tip.offsetWidth / 2, document.body.clientWidth - tip.offsetWidth - 4))}px`;
  tip.style.top = `${clientY < 60 ? clientY + 20 : clientY - tip.offsetHeight - 14}px`;
}

addEventListener("pointermove", showTip);
addEventListener("pointerdown", showTip);
addEventListener("scroll", () => (document.getElementById("tip").hidden = true));
