"""Compares samebits with eager attention in every family of the installed Transformers that builds tiny.

    PYTHONPATH=build/python python -m tests.python.families [--device cuda] [--logprobs] [FAMILY ...]

Exits with 1 if a family is wrong, or fails with a message that does not name samebits. With --logprobs it
compares sampled with scored logits instead, and a family is wrong if they differ with no warning.
"""

import argparse
import collections
import gc
import logging
import resource
import signal
import sys
import warnings

import transformers
from transformers.models.auto import modeling_auto

from tests.python.families.compare import Verdict, compare
from tests.python.families.logprobs import compare_logprobs, text_decoders

SECONDS_OF_CPU = 20
BYTES = 6 << 30


class OutOfTime(BaseException):
    """Not an Exception, which a trial would take for the model's own."""


def give_up(*_):
    raise OutOfTime


def all_families():
    kinds = (
        "",
        "_FOR_CAUSAL_LM",
        "_FOR_SEQ_TO_SEQ_CAUSAL_LM",
        "_FOR_IMAGE_TEXT_TO_TEXT",
        "_FOR_SPEECH_SEQ_2_SEQ",
    )
    return sorted({name for kind in kinds for name in getattr(modeling_auto, f"MODEL{kind}_MAPPING_NAMES")})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help="model types, such as llama; all by default")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--logprobs", action="store_true", help="of text decoders, under enabled()")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    signal.signal(signal.SIGVTALRM, give_up)
    if arguments.device == "cpu":
        resource.setrlimit(resource.RLIMIT_DATA, (BYTES, BYTES))
    counts = collections.Counter()
    trial, families = (compare_logprobs, text_decoders) if arguments.logprobs else (compare, all_families)
    for family in arguments.families or families():
        gc.collect()
        gc.freeze()
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS_OF_CPU)
            verdict = trial(family, arguments.device)
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        except OutOfTime:
            verdict = Verdict("not built", "out of time")
        counts[verdict.outcome] += 1
        detail = " ".join(verdict.cause.split())[:240] or ", ".join(verdict.trials)
        print(f"{family}: {verdict.outcome}: {detail}", flush=True)
    print(
        f"Transformers {transformers.__version__}:",
        ", ".join(f"{n} {what}" for what, n in counts.most_common()),
    )
    return "WRONG" in counts


if __name__ == "__main__":
    sys.exit(main())
