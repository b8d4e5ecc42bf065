"""The options as types, which editors complete. scripts/make_reference.py writes this file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict


class _Shared(TypedDict, total=False):
    """What a study and a fit both take."""

    model: Any
    """A Hugging Face causal language model: a name or a folder."""
    questions: Any
    """facts, conflicts, popqa, or a CSV, TSV, JSON, JSON Lines, Parquet or Excel file."""
    layers: Sequence[int] | str | None
    """Blocks whose output is read, such as 0,8,16 or 0-5. By default the SAE's own, or six spread over the model."""
    prompt: str
    """The prompt, with {question} and any other column in braces. By default three examples come first."""
    chat: bool
    """Ask through the model's chat template. The prompt is the user's turn, and by default asks for a short answer."""
    revision: str | None
    """The model's branch or commit on the Hub."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"]
    """By default the checkpoint's own where the device is fast at it, and otherwise float32."""
    device: str
    """cpu, cuda, cuda:1 or mps. By default the best one present. A model too large for one GPU takes them all."""
    trust_remote_code: bool
    """Run Python code that comes with the model. It can do anything that you can, so read it first."""
    ray: str | bool | None
    """Spread the model's work over Ray workers: local (which --ray alone means), auto, or a cluster's address."""
    workers: int | None
    """Ray workers. By default as many as the GPUs allow, or else one for each machine, and at least two."""
    gpus_per_worker: int
    """GPUs that each Ray worker takes, for a model that needs several."""
    question_column: str | None
    """The column of questions. By default it is found by its name."""
    answer_column: str | None
    """The column of gold answers. A dot names a nested field, as in annotations.answer."""
    group_column: str | None
    """The column of relations or topics. With none, a question's first two words or its template serve."""
    choice_columns: Sequence[str] | None
    """The column that lists a question's choices, or a column for each, such as x,y. none asks without them."""
    answer_form: Literal["label", "text", "from-0", "from-1"] | None
    """How the answer names the right choice. By default the whole file decides."""
    answer_separator: str | None
    """What parts several gold answers in one cell, or none. By default the whole file decides."""
    context_column: str | None
    """A story or passage that the model sees before the question. none shows none, and merges all repeats."""
    rating_column: str | None
    """The column that says whether a row's answer is right, as COLUMN or COLUMN=VALUE,VALUE. none takes all as gold."""
    sae_width: int
    """Features in an SAE that is trained here."""
    sae_k: int
    """Features that it keeps active on a token."""
    sae_steps: int
    """Its training steps, of 256 tokens each."""
    seed: int
    """Fixes every random choice."""
    sae: Any
    """A SAELens release, or a folder or Hub repository of SAEs. With none, SAEs are trained for the model."""
    sae_ids: Sequence[str]
    """Which SAEs of the release or folder, where it has several for a layer."""
    limit: int | None
    """Measure this many questions and draw no more."""
    answer_tokens: int
    """The longest answer."""


class StudyOptions(_Shared, total=False):
    """Those of `run_study`."""

    corpus_size: int
    """Questions, or passages of a text, to train SAEs on."""
    gate: Literal["own", "relu"]
    """The SAE's own activation function, or the plain ReLU that the paper puts in its place."""
    out: str | Path | None
    """The run folder. By default each study gets its own under runs/."""
    preset: Literal["paper"] | None
    """The paper's model, SAEs, questions, prompt and sampling. Other options override it."""
    quick: bool
    """A small study, for a first look."""
    config: str | Path | None
    """A TOML file of these options. Those given directly override it."""
    entropy: Literal["first-word", "answer"]
    """Split questions by the entropy of first words, or of whole answers."""
    contrast: str | None
    """COLUMN=VALUE: split by this column instead. Rows with the value take the uncertain side."""
    balance: Literal["group-and-length", "group", "none"]
    """What the two conditions are made alike in. With less, a gap may come from that difference alone."""
    rivals: Sequence[str] | None
    """Two columns of candidate answers, such as memory,context. By default the model's own two compete."""
    contests: int
    """Contests between named rivals to steer, in each half."""
    pool: int
    """Questions to draw at first. More follow while a condition is short."""
    samples: int
    """Samples of each question, at temperature 1."""
    top_k: int | None
    """Sample from this many top tokens. By default, and with none, from all."""
    whole_answer_sample: int
    """Questions on which both kinds of entropy are measured, to compare them."""
    condition_size: int
    """Questions in each of the paper's two conditions."""
    ambiguous_above: float
    """The entropy above which the paper calls a question ambiguous."""
    unambiguous_below: float
    """The entropy below which it calls one unambiguous."""
    pairs: int
    """Rival pairs to steer along."""
    steered_questions: int
    """Questions to steer each pair on. SAE seeds share them out."""
    multipliers: Sequence[float] | str
    """The paper's steering strengths, as multiples of the unit axis."""
    permutations: int
    """Permutations in the controlled test of rivalry."""


class DetectorFitOptions(_Shared, total=False):
    """Those of `fit_detector`."""

    response_column: str | None
    """A log's column of responses. By default it is found by its name."""
    spans_column: str | None
    """A log's column of bad spans, or none to use its labels alone."""
    max_error: float | None
    """Abstain so that at most this share of the answers given are wrong. By default, abstain below even odds."""
    confidence: float
    """The confidence with which that is promised."""
    out: str | Path
    """The detector folder."""
    kind: Literal["reading", "short-answers"] | None
    """By default a log of labelled responses gives a reading detector, whose model is then SmolLM2-135M-Instruct."""
    held_out: float
    """The share of a log that is kept back for the figures. As much again sets the error budget."""
    bad_share: float | None
    """The share of bad responses to calibrate for, where your traffic's differs from the log's."""
    system: str | None
    """The system message under which the model gives its short answers. It implies --chat."""
