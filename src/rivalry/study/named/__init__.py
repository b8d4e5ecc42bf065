"""Named rivals: which answers compete, which features stand for each, and whether their axis decides the contest.

1. `answers` samples each question's whole answers, and `tally` counts them under names that questions share.
2. `contests` pairs each winner with its loser, and with a bystander from another question of the group.
3. `features` finds each recurring answer's features, on the choosing half.
4. `tuning` picks the layer, the strength and the number of features there too.
5. `firing`, `steering` and `depth` test them on the reporting half. `sides` steers the user's own rivals both ways.

`experiment` stores these as stages. Where answers don't recur, `plan` takes each prompt's own features in place of 3.
"""
