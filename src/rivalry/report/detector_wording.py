"""A detector's figures and judgements as sentences, the same in the terminal and on the page."""

from typing import Any

from rivalry.results.detector_card import DETECTOR, LENGTH, OWN_CONFIDENCE, Card, ReaderCard, ShortAnswerCard, Signal

AGREEMENT = (
    "There were no gold answers, so it predicts that most sampled answers agree with the answer, not that it is right."
)


def detector_results(card: Card) -> dict[str, str]:
    """A few sentences on each topic."""
    held, sizes = card.held_out, card.questions
    right, wrong = ("agreed", "disputed") if card.predicts == "agreement" else ("right", "wrong")
    rows = "responses" if card.kind == "reading" else "questions"
    overview = (
        f"Fitted on {sizes.fitting:,} {rows} of {sizes.name}. The figures are for {sizes.held_out:,} others, "
        f"split by {sizes.split_by}, on which {held.accuracy:.1%} of the answers are {right}."
    )
    effect = f"It answers {_share(held.share_answered, held.share_answered_interval)} of the {rows}"
    if held.error is not None:
        effect += f", and {_share(held.error, held.error_interval)} of those answers are {wrong}"
    results = {
        "overview": f"{overview} {AGREEMENT}" if card.predicts == "agreement" else overview,
        "ranking": _ranking(card),
        "calibration": _calibration(card),
        "abstaining": f"{_rule(card, wrong)} {effect}.",
    }
    if card.kind == "reading":
        results["spans"] = _spans(card)
    elif not card.sae.describes_states:
        results["explanations"] = _no_features(card)
    return results


def _share(share: float, interval: tuple[float, float] | None) -> str:
    return f"{share:.1%} ({interval[0]:.1%} to {interval[1]:.1%})" if interval else f"{share:.1%}"


def _estimate(signal: Signal, form: str = ".3f") -> str:
    return f"{signal.effect:{form}} ({signal.low:{form}} to {signal.high:{form}})"


def _ranking(card: Card) -> str:
    held = card.held_out
    if card.kind == "reading":
        return f"AUROC is {_estimate(held.signal(DETECTOR))}. Length alone has {_estimate(held.signal(LENGTH))}."
    better, worse = sorted(map(held.signal, OWN_CONFIDENCE.values()), key=lambda signal: -signal.effect)
    text = (
        f"AUROC is {_estimate(held.signal(DETECTOR))}. The better of the model's own signals, {better.signal}, "
        f"has {_estimate(better)}, and {worse.signal} has {worse.effect:.3f}."
    )
    return f"{text} The difference from the better is {_estimate(held.lead, '+.3f')}." if held.lead else text


def _calibration(card: Card) -> str:
    errors = card.held_out.calibration_error
    if card.kind == "reading" and card.bad_share:
        return f"Expected calibration error is {errors[DETECTOR]:.3f}, where {card.bad_share:.0%} of responses are bad."
    others = sorted(errors.keys() - {DETECTOR}, key=lambda name: (errors[name], name))
    beside = " and ".join(f"{name} has {errors[name]:.3f}" for name in others)
    return f"Expected calibration error is {errors[DETECTOR]:.3f}{beside and f', where {beside}'}."


def _spans(card: ReaderCard) -> str:
    if card.held_out.span_f1 is None:
        return (
            "The log marks no spans, so those that are flagged were learned from whole responses, and are unmeasured."
        )
    return f"Against the marked spans, the flagged characters have an F1 of {card.held_out.span_f1:.3f}."


def _rule(card: Card, wrong: str) -> str:
    budget = card.budget
    if budget.max_error is None:
        return f"With no error budget set, it abstains below a probability of {budget.threshold:.3g}."
    if budget.threshold is None:
        return f"No threshold can promise a budget of {budget.max_error:g}, so it abstains on everything. " + (
            f"The next budget that it can promise is {budget.lowest_budget:g}: "
            "give that --max-error to `rivalry threshold`."
            if budget.lowest_budget
            else "It can promise no budget."
        )
    # Format 1 tested its threshold on one question of each subject.
    scope = "one question a subject" if card.format == 1 and card.questions.split_by == "subject" else "questions"
    return (
        f"Abstaining below {budget.threshold:.3f} keeps {wrong} answers to {100 * budget.max_error:g}% of those "
        f"given, with {100 * budget.confidence:g}% confidence, on {scope} like these."
    )


def _no_features(card: ShortAnswerCard) -> str:
    return (
        f"Explanations name no features: the SAE does not describe the states of layer {card.sae.layer}. Its unexplained "
        f"variance is {card.sae.unexplained_variance:.3g}, where their mean alone has 1. Fit with another --sae, or none."
    )


def describe_judgement(judgement: dict[str, Any], card: ShortAnswerCard) -> str:
    """`judgement` is as JSON has it. Users' and models' text is quoted with escapes, so that it can't drive the terminal."""
    meaning = "it is right" if card.predicts == "correct" else "sampled answers agree"
    probability = "unknown"
    if judgement["p_correct"] is not None:
        own = ", ".join(f"{name} {judgement[column]:.2f}" for column, name in OWN_CONFIDENCE.items())
        probability = f"{judgement['p_correct']:.2f} ({own})"
    named = any(candidate["features"] for candidate in judgement["explanation"])
    lines = [
        f"Answer: {judgement['answer']!r}",
        f"Probability that {meaning}: {probability}",
        f"Abstain: {'yes' if judgement['abstain'] else 'no'}",
        *filter(None, [judgement["reason"], AGREEMENT if card.predicts == "agreement" else None]),
        "",
        f"Answers that the model weighed{', and the SAE features that push for each' if named else ''}:",
    ]
    for candidate in judgement["explanation"]:
        lines.append(f"  {candidate['answer']!r} (the model's probability {candidate['probability']:.3f})")
        for feature in candidate["features"]:
            words = ", ".join(word.strip() for word in feature["promotes"][:4])
            name = f"feature {feature['layer']}/{feature['feature']}"
            lines.append(f"    {feature['push']:+.2f} nats  {name}{words and f', which promotes {words}'}")
            lines += [f"{'':16}fires on {question!r:.90}" for question in feature["fires_on"][:2]]
    if not named and len(judgement["explanation"]) > 1:
        unfit = "The SAE does not describe this question, so no features are named."
        lines.append(unfit if card.sae.describes_states else _no_features(card))
    return "\n".join(lines)
