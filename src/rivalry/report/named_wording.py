"""Named rivals in plain words. A study that was stored without them has none."""

from rivalry.errors import printable
from rivalry.results.named import ALL_GROUPS, BYSTANDER, NEITHER, NONE, RIVAL, Depth, Named, Sides
from rivalry.results.run import Run

_PAIRS_NAMED = 3
_CONTESTED_FROM = 0.25
_FEWEST_IN_A_GROUP = 20
_LONGEST_NAME = 40


def findings(study: Run) -> list[str]:
    """Which answers compete, which of the user's columns wins, and where contests are settled."""
    if not (named := study.summary.get("named")):
        return []
    found = [_sides(study, named["sides"]) if named["sides"] else _competing(study, named)]
    if named["depth"]:
        found.append(_depth(named["depth"], study.summary["model"]["depth"]))
    return list(map(printable, found))


def _competing(study: Run, named: Named) -> str:
    if not (contests := named["contests"]):
        return "On no question do two answers compete."
    opening = f"Two answers compete on {contests / len(study.questions):.0%} of the questions, {contests:,} in all."
    pairs = study.tables["competing_answers"]
    listed = [
        f"{row.first[:_LONGEST_NAME]} and {row.second[:_LONGEST_NAME]} ({row.contests} questions)"
        for row in pairs[pairs["contests"] > 1].head(_PAIRS_NAMED).itertuples()
    ]
    if not listed:
        return opening + " No two meet twice." * bool(len(pairs))
    return f"{opening} Those that meet most often are {'; '.join(listed)}."


def _sides(study: Run, sides: Sides) -> str:
    (first, second), wins = sides["columns"], sides["wins"]
    text = (
        f"Among the questions with two rivals, {first} wins {wins[first]:,}, "
        f"{second} {wins[second]:,}, and neither {wins[NEITHER]:,}."
    )
    if not sides["steered"]:
        return text
    table = study.tables["named_sides"]
    shares = table.set_index(["group", "axis", "towards", "went"])["effect"].to_dict()

    def moved(group: str) -> str:
        return ", and ".join(
            f"{side} from {shares[group, NONE, '', side]:.0%} to {shares[group, RIVAL, side, side]:.0%}"
            for side in (first, second)
        )

    text += f" On {sides['steered']:,} held-out ones, steering towards each in turn takes {moved(ALL_GROUPS)}."
    steered = table.groupby("group")["questions"].first()
    choosing = study.questions[study.questions["part"] == "choosing"]
    weaker = {
        group: min((some["won"] == side).sum() for side in (first, second)) / len(some)
        for group, some in choosing.groupby("group")
        if group != ALL_GROUPS and steered.get(group, 0) >= _FEWEST_IN_A_GROUP
    }
    if weaker and weaker[even := max(weaker, key=weaker.__getitem__)] >= _CONTESTED_FROM:
        text += f' The most even group of the choosing half is "{even}". On {steered[even]} of it, that takes {moved(even)}.'
    return text


def _depth(depth: Depth, blocks: int) -> str:
    ahead = f"In {depth['ahead_throughout']}, the winner leads at every layer."
    if not depth["turned"]:
        return f"The logit lens followed {depth['contests']} held-out contests. {ahead}"
    first, median, third = depth["quartiles"]
    return (
        f"By the logit lens, the winner comes from behind in {depth['turned']} of {depth['contests']} held-out contests. "
        f"Those are settled at layer {median} at the median, and half of them at layers {first} to {third} (the last is "
        f"{blocks - 1}). {ahead}"
    )


def methods(study: Run) -> list[str]:
    """Sentences for the methods paragraph."""
    named = study.summary.get("named")
    if not named or not (choice := named["choice"]) or not (steering := named["steering"]):
        return []
    if named["sides"]:
        columns = " and ".join(named["sides"]["columns"])
        contest = f"a question whose greedy answer was one of two given answers ({columns}), and the other its loser"
    else:
        contest = (
            "a question on which a second whole answer, the loser, had at least two and a tenth of the samples, "
            "and was not right together with the greedy one"
        )
    if choice["basis"] == "recurring answers":
        features = (
            f"On the choosing half, we gave each of {named['recurring_answers']} recurring answers up to "
            f"{choice['features']} features, by a ridge regression of activations on all answers' shares of the samples "
            "within groups."
        )
    else:
        features = (
            f"Too few answers recurred, so each contest had up to {choice['features']} features a side of its own: the "
            "active ones with the largest product of activation and gradient on that prompt."
        )
    controls = "random directions"
    if BYSTANDER in steering["loser_wins"]:
        controls += " and the axis to a bystander (the loser of another question of the group)"
    sentences = [
        f"For named rivals, a contest was {contest}.",
        features,
        f"We steered {steering['contests']} of the {named['held_out']:,} contests of the reporting half along the axis "
        f"from the winner's features to the loser's, at block {choice['layer']} and {choice['strength']:.1%} of the median "
        f"residual norm, from the last prompt token until the two answers parted; the controls were {controls}.",
    ]
    if named["firing"]:
        sentences.append(
            f"On {named['firing']['contests']:,} held-out contests we compared the weighted activity of the loser's features with a "
            "bystander's, leaving out the winner's features."
        )
    return [
        *sentences,
        "These intervals and two-sided t-tests allow for contests that share an answer.",
    ]
