"""A detector's figures and judgements as sentences, the same in the terminal and on the page."""

from typing import Any

AGREEMENT = (
    "There were no gold answers, so it predicts that most sampled answers agree with the answer, not that it is right."
)


def detector_results(card: dict[str, Any]) -> dict[str, str]:
    held, budget, questions = card["held_out"], card["budget"], card["questions"]
    ours, softmax = held["signals"][:2]
    errors = held["calibration_error"]
    right, wrong = ("right", "wrong") if card["predicts"] == "correct" else ("agreed", "disputed")
    overview = (
        f"Fitted on {questions['fitting']:,} questions of {questions['name']}. The figures are for "
        f"{questions['held out']:,} others, split by {questions['split_by']}, on which {held['accuracy']:.1%} of the answers are {right}."
    )
    if card["predicts"] == "agreement":
        overview += f" {AGREEMENT}"
    effect = f"It answers {held['share_answered']:.1%} of the questions"
    effect += "." if held["error"] is None else f", and {held['error']:.1%} of those answers are {wrong}."
    if budget["max_error"] is None:
        rule = "With no error budget set, it abstains below a probability of 0.5."
    elif budget["threshold"] is not None:
        rule = (
            f"Abstaining below {budget['threshold']:.3f} keeps {wrong} answers to {100 * budget['max_error']:g}% of those "
            f"given, with {100 * budget['confidence']:g}% confidence, on questions like these."
        )
    else:
        lowest = budget["lowest_budget"]
        rule = f"No threshold can promise a budget of {budget['max_error']:g}, so it abstains on everything. " + (
            f"The lowest budget that it can promise is {lowest:g}: fit again with that --max-error and another --out."
            if lowest
            else "It can promise no budget."
        )
    return {
        "overview": overview,
        "ranking": f"AUROC is {ours['effect']:.3f} ({ours['low']:.3f} to {ours['high']:.3f}), where softmax confidence "
        f"has {softmax['effect']:.3f} ({softmax['low']:.3f} to {softmax['high']:.3f}).",
        "calibration": f"Expected calibration error is {errors['detector']:.3f}, where softmax confidence has "
        f"{errors['softmax confidence']:.3f}.",
        "abstaining": f"{rule} {effect}",
    }


def describe_judgement(judgement: dict[str, Any], predicts: str) -> str:
    """Users' and models' text is quoted with escapes, so that it can't drive the terminal."""
    meaning = "it is right" if predicts == "correct" else "sampled answers agree"
    lines = [
        f"Answer: {judgement['answer']!r}",
        f"Probability that {meaning}: {judgement['p_correct']:.2f} (softmax confidence {judgement['softmax_confidence']:.2f})",
        f"Abstain: {'yes' if judgement['abstain'] else 'no'}",
        *filter(None, [judgement["reason"], AGREEMENT if predicts == "agreement" else None]),
        "",
        "Answers that the model weighed, and the SAE features that push for each:",
    ]
    for candidate in judgement["explanation"]:
        lines.append(f"  {candidate['answer']!r} (the model's probability {candidate['probability']:.3f})")
        for feature in candidate["features"]:
            tokens = ", ".join(repr(token.strip() or token) for token in feature["promotes"][:4])
            lines.append(
                f"    {feature['push']:+.2f} logits  feature {feature['layer']}/{feature['feature']} promotes {tokens}"
            )
            lines += [f"{'':18}fires on {question!r:.90}" for question in feature["fires_on"][:2]]
    return "\n".join(lines)
