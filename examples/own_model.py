"""A study of your own model, SAEs and questions. Each step also works as a notebook cell.

python examples/own_model.py MODEL SAE QUESTIONS
"""

import sys

import rivalry

model, sae, questions = sys.argv[1:]
study = rivalry.run_study(model=model, sae=sae, questions=questions, quick=True)  # a notebook shows its verdicts

print(study.questions.nlargest(5, "entropy")[["question", "answer", "entropy", "rivalry"]])
print(study.tables["pairs"].query("holds").head())
study.charts["controlled_1_excess_gap"].properties(title="My model").save("gap.svg")  # an Altair chart
