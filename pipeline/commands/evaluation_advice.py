"""Rewords the readers' messages for Evaluate, which has a model already and so lacks training's flags."""

import re

# The release settles what each of these flags would say. So the file is what must change.
REMEDIES = {
    "--classes": "Write each label as one of the model's classes.",
    "--label-range": "Check --label, and that it is written as the model's label was.",
    "--horizon": "Write the times in the unit of the model's horizon.",
    "--image-size": "Use fewer images.",
    "--schema": "Add a header with the names of the model's columns.",
    "--ignore": "The model uses that column, so the file must have it as the training rows did.",
    "--categorical": "Write them as they were in the training rows.",
    "--text": "Write it as it was in the training rows.",
}
FLAG = re.compile(r"--[a-z][a-z-]*")
ROWS_FLAG = re.compile(r"--(private|test)(?![\w-])")
BETWEEN_SENTENCES = re.compile(r"((?<=\.) +|\n)")


def in_evaluate_terms(message: str) -> str:
    """Replace each sentence that advises a flag of training by a remedy that works for Evaluate.

    >>> in_evaluate_terms("Nobody in --test is followed for long. Give --horizon in days.")
    "Nobody in --data is followed for long. Write the times in the unit of the model's horizon."
    """
    parts = BETWEEN_SENTENCES.split(ROWS_FLAG.sub("--data", message))
    return "".join(map(_reworded, parts))


def _reworded(sentence: str) -> str:
    for flag in FLAG.findall(sentence):
        if flag in REMEDIES:
            return REMEDIES[flag]
    return sentence
