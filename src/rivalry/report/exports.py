"""What a paper needs: figure files with their data, the main table in LaTeX, and a methods paragraph."""

import json
import re
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import vl_convert

from rivalry.errors import printable
from rivalry.report import named_wording
from rivalry.report.charts import Figure
from rivalry.report.wording import count_questions, outcome, qualification, unexplained_variances
from rivalry.results.run import Run
from rivalry.store.files import as_json, write_bytes

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
_LATEX |= {character: "\\" + character for character in "&%$#_{}"}
_LATEX |= {"–": "--", "—": "---", "‘": "`", "’": "'", "“": "``", "”": "''", "ß": r"\ss{}"}
_LATEX |= {
    letter: f"\\{name}{{}}"
    for letter, name in zip("æÆœŒøØłŁ", ["ae", "AE", "oe", "OE", "o", "O", "l", "L"], strict=True)
}
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)
_EFFECTS = ("Gap in excess rivalry", "Answers changed, rival less matched", "AUROC within groups")
_BALANCED = {"group-and-length": "balanced on group and prompt length", "group": "balanced on group", "none": "drawn"}
_NAMED_EFFECTS = ("More active, loser less bystander", "Loser wins, own axis less control")


def save_figures(figures: dict[str, Figure], folder: Path) -> None:
    """Each as SVG, PNG and PDF, with its data as CSV."""
    for name, figure in figures.items():
        svg = printable(vl_convert.vegalite_to_svg(figure.spec))  # XML can't hold control characters
        write_bytes(folder / f"{name}.svg", svg.encode())
        write_bytes(folder / f"{name}.png", vl_convert.svg_to_png(svg, scale=3))
        write_bytes(folder / f"{name}.pdf", vl_convert.svg_to_pdf(svg))
        write_bytes(folder / f"{name}.csv", as_csv(figure.data))


def as_csv(table: pd.DataFrame) -> bytes:
    """A spreadsheet would run text that starts like a formula, so such text gets a leading apostrophe."""

    def defused(cell: Any) -> Any:
        if isinstance(cell, list | dict | np.ndarray):
            return json.dumps(as_json(cell), ensure_ascii=False, default=str)
        return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) else cell

    texts = {
        name: table[name].map(defused, na_action="ignore")
        for name in table.select_dtypes(exclude=["number", "bool", "boolean"])
    }
    text = pd.DataFrame(dict(table.items()) | texts).to_csv(index=False, header=list(map(defused, table.columns)))
    return text.encode("utf-8-sig")  # without the mark, Excel misreads UTF-8


def escape_latex(text: str) -> str:
    """The text in ASCII, which any engine sets with no package. A letter that LaTeX's own fonts lack shows its code."""
    return "".join(map(_latex_character, unicodedata.normalize("NFC", " ".join(text.split()))))


def _latex_character(character: str) -> str:
    if character in _LATEX or " " <= character <= "~":
        return _LATEX.get(character, character)
    parts = unicodedata.normalize("NFD", character)
    letter, marks = parts[0], parts[1:]
    if letter.isascii() and marks in _ACCENTS:
        return f"\\{_ACCENTS[marks]}{{{letter}}}"
    return f"(U+{ord(character):04X})"


def latex_table(study: Run) -> str:
    """The verdicts on the paper's claims, and then those on named rivals."""
    rows = []
    for verdict, effect in zip(study.verdicts + study.named_verdicts, _EFFECTS + _NAMED_EFFECTS, strict=False):
        figures = ["--"] * 4
        if verdict["tested"]:
            interval = f"$[{verdict['low']:.3f}, {verdict['high']:.3f}]$"
            figures = [str(verdict["layer"]), f"${verdict['effect']:.3f}$", interval, f"${verdict['p_value']:.3f}$"]
        found = escape_latex(outcome(verdict) + qualification(verdict).replace('"', ""))
        rows.append(" & ".join([escape_latex(verdict["claim"]), effect, *figures, found]) + r" \\")
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs, graphicx}.",
            r"\begin{table}",
            rf"\caption{{Controlled tests of feature rivalry: {escape_latex(study.title)}.}}",
            r"\resizebox{\linewidth}{!}{\begin{tabular}{llrrcrl}",
            r"\toprule",
            r"Claim & Measure & Layer & Effect & 95\% interval & $p$ & Verdict \\",
            r"\midrule",
            *rows,
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
            "",
        ]
    )


def methods_paragraph(study: Run) -> str:
    """What was done, in the past tense, with this run's settings."""
    summary, unexplained = study.summary, unexplained_variances(study)
    settings, model = summary["settings"], summary["model"]
    controlled = summary["controlled"]
    rivalry, steering, prediction = controlled["rivalry"], controlled["steering"], controlled["prediction"]
    first_format = summary["format"] == 1  # it was graded and compared by other rules
    saes = f"the sparse autoencoders {summary['sae']['name']}"
    if summary["sae"]["trained_here"]:
        saes = (
            f"TopK sparse autoencoders (width {settings['sae_width']:,}, k = {settings['sae_k']}, "
            f"{settings['sae_steps']:,} steps) trained on other questions"
        )
    sentences = [
        f"We asked {model['name']} (revision {model['revision'][:10]}, {model['dtype']}) "
        f"{count_questions(len(study.questions))} from {summary['questions']['name']}, with seed {settings['seed']}.",
        f"Uncertainty was the normalised entropy of {settings['samples']} "
        f"{'whole answers' if settings['entropy'] == 'answer' else 'first words'} sampled at temperature 1"
        + (f" from the top {settings['top_k']} tokens" if settings["top_k"] else " without truncation")
        + ("." if first_format else ", counting samples that say the same as one."),
        f"We encoded the output of blocks {', '.join(map(str, settings['layers']))} at the last prompt token with {saes}"
        + (", using a plain ReLU gate" if settings["gate"] == "relu" else "")
        + (f"; on average they left {np.mean(unexplained):.0%} of the variance unexplained." if unexplained else "."),
        "The questions were split at random into a half for choosing layers, pairs and strengths, and a half for reporting.",
    ]
    if (seeds := summary["sae"].get("seeds", 1)) > 1:
        sentences.append(f"Each effect is the mean over {seeds} SAE seeds, and its interval includes their spread.")
        if len(settings["layers"]) > 1:
            sentences.append("For the paper's first and third claims, that spread was Šidák-corrected over layers.")
    if "skipped" not in rivalry:
        balanced = _BALANCED[settings.get("balance", "group-and-length")]
        sides = (
            f"given by {settings['contrast']}" if settings["contrast"] else "from the top and bottom thirds of entropy"
        )
        sentences.append(
            f"Using both halves, two conditions of {rivalry['questions_a_side']} questions each, {sides}, were {balanced}. "
            "We compared their 5th-percentile feature correlations, each less a shuffled "
            f"baseline, by a two-sided test with {settings['permutations']} permutations within strata, "
            "corrected over layers by the maximum statistic."
        )
    if "skipped" not in steering:
        way = (
            "in both signs, against non-rival pairs matched on firing rate"
            if first_format
            else "each on questions where it fired, from its more active feature to the other, against the axis from "
            "that feature to an uncorrelated one matched on firing rate"
        )
        sentences.append(
            f"We steered {steering['questions']} reporting questions at block {steering['layer']} along "
            f"{steering['pairs']} rival axes at {steering['strength']:.1%} of the median residual norm, {way}; "
            "intervals resample pairs and questions."
        )
    if "skipped" not in prediction:
        rule = "on whole words" if first_format else "by feature-rivalry's rule-based grader"
        graded = f"by the function {settings['grader']}" if settings["grader"] else f"{rule} against all aliases"
        sentences.append(
            f"Greedy answers of at most {settings['answer_tokens']} tokens were graded {graded}, and per-prompt rivalry "
            f"at block {prediction['layer']} was scored by its AUROC within groups on {prediction['questions']:,} "
            "reporting questions, with bootstrap intervals."
        )
        if confidence := prediction.get("better_confidence"):
            sentences.append(
                "Its baseline was the better of softmax confidence and the whole answer's probability, "
                f"which was {confidence['signal']}."
            )
    return printable(" ".join(sentences + named_wording.methods(study)))
