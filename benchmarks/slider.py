"""How late the live page's slider gives its result, beside the same call from Python.

    python benchmarks/slider.py [RUN] [any option of rivalry explore]

It needs Playwright, and Chromium on the PATH. The Python side runs the script that the page offers to copy.
"""

import re
import shutil
import subprocess
import sys
import time
from statistics import median

from playwright.sync_api import sync_playwright

QUESTION = "In which country is the city of Odesa?"
STRENGTHS = [0.1, -0.05, 0.2, 0.03, -0.15, 0.3, 0.07]
MOVE = """async (strength) => {
  const slider = document.getElementById("strength");
  const start = performance.now();
  await new Promise((resolve) => {
    new MutationObserver(resolve).observe(document.getElementById("score"), { childList: true });
    slider.value = strength;
    slider.dispatchEvent(new Event("input", { bubbles: true }));
  });
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));  // until it is painted
  return (performance.now() - start) / 1000;
}"""


def compare(page, address):
    page.goto(address)
    page.get_by_label("Prompt").fill(QUESTION)
    page.keyboard.press("Enter")
    page.wait_for_selector("#scene[data-stale=''] #curve svg", timeout=600_000)
    page.evaluate(MOVE, 0.5)
    names = {}
    exec(page.text_content("#python").replace(".at(0.5)", "").partition("outcome =")[0], names)
    explore, model, contest, (axis,) = (names[name] for name in ("explore", "model", "contest", "interventions"))
    explore.steer(model, contest, [axis.at(0.5)])
    on_page, in_python = [], []
    for strength in STRENGTHS:
        on_page.append(page.evaluate(MOVE, strength))
        page.wait_for_selector("#scene[data-stale='']")  # the lead by layer follows, and would slow the Python side
        start = time.perf_counter()
        outcome = explore.steer(model, contest, [axis.at(strength)])
        in_python.append(time.perf_counter() - start)
        if f"by {abs(outcome.lead):.2f} nats" not in page.inner_text(".headline"):
            sys.exit(f"At {strength} the page does not show Python's lead of {outcome.lead}.")
        print(f"strength {strength:+.2f}: page {on_page[-1]:.3f} s, Python {in_python[-1]:.3f} s", flush=True)
    ratio = median(on_page) / median(in_python)
    print(f"medians: page {median(on_page):.3f} s, Python {median(in_python):.3f} s, ratio {ratio:.2f}")


def main():
    command = [sys.executable, "-m", "rivalry", "explore", *sys.argv[1:], "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server, sync_playwright() as playwright:
        try:
            for line in server.stderr:
                if found := re.match(r"Open (\S+)", line):
                    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
                    return compare(browser.new_page(), found[1])
                print(line, end="", file=sys.stderr)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
