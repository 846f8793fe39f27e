"""Runs the node tests of the onnx package through kernq, and writes the page of ops.

Usage: node_cases.py PAGE
"""

import multiprocessing
import os
import re
import sys
import tempfile
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from executor import KernqError, Pipeline, supported_ops
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase
from onnx.reference import ReferenceEvaluator

OLDEST_OPSET = 11
LEAST_RTOL = {"float16": 2**-9, "bfloat16": 2**-6}  # two units in the last place

# The only grounds on which a case may be refused, each with the words that its error must hold.
REFUSALS = {
    "an op that kernq lacks": r"unsupported ops: \w",
    "a string, complex, or 8-bit or narrower type that kernq lacks": r"unsupported dtype \w",
    "a sequence or optional": r'input "\w+": unsupported type',
    "Dropout in training mode": r"\(Dropout\): training_mode",
}

PAGE = """# ONNX ops

kernq has {op_count} of ONNX's ops, on the CPU and on the GPU. [Pipelines](pipelines.md#ops)
says where they do less than the standard allows. `make ops-page` writes this page from the op table
and a run of the node tests in onnx {version}.

Of those {total:,} cases, {passed:,} pass and {wrong} are wrong.
The rest are refused with an error that names:

| Reason | Cases |
| --- | --- |
{reasons}

An input that decides a shape is made a constant for the test. Cases keep their own tolerances, but:

- 16-bit floats may be off by two units in the last place, and transforms by a millionth of their
  largest output.
- A case that spells an op out in simpler ones may match ONNX's reference evaluator instead.
- Random results are checked for dtype and shape only.

The table counts the cases that use an op, less those that also need an op that kernq lacks.

| Op | Pass | Refused |
| --- | --- | --- |
{ops}
"""


class Outcome(NamedTuple):
    name: str
    ops: frozenset[str]
    verdict: str  # "passed", "wrong" or a key of REFUSALS
    detail: str = ""


def as_array(value: object) -> np.ndarray:
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value)


def restamp(model: onnx.ModelProto) -> None:
    """A case bears the opset in which its op last changed, which may be long ago."""
    for opset in model.opset_import:
        if opset.domain or opset.version >= OLDEST_OPSET:
            continue
        ops = [node.op_type for node in model.graph.node if not node.domain]
        if all(onnx.defs.get_schema(op, OLDEST_OPSET).since_version <= opset.version for op in ops):
            opset.version = OLDEST_OPSET


def run_frozen(case: TestCase, variables: int, path: Path) -> list[np.ndarray]:
    """Makes constants of all inputs but the first `variables`."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    restamp(model)
    values = case.data_sets[0][0]
    for port, value in list(zip(model.graph.input, values, strict=True))[variables:]:
        model.graph.initializer.append(numpy_helper.from_array(as_array(value), port.name))
    onnx.save(model, path)
    with Pipeline(path) as pipeline:
        return pipeline.run(*map(as_array, values[:variables]))


def run(case: TestCase, path: Path) -> list[np.ndarray]:
    for variables in range(len(case.model.graph.input), 0, -1):
        try:
            return run_frozen(case, variables, path)
        except KernqError as error:
            if not re.search("decides a shape|the constant false", str(error)):
                raise
    return run_frozen(case, 0, path)


def compare(case: TestCase, outputs: list[np.ndarray], answers: list[object]) -> None:
    for actual, expected in zip(outputs, map(as_array, answers), strict=True):
        np.testing.assert_equal((actual.dtype, actual.shape), (expected.dtype, expected.shape))
        if any(node.op_type.startswith("Random") for node in case.model.graph.node):
            continue
        if actual.dtype.kind in "biu":
            np.testing.assert_array_equal(actual, expected)
            continue
        rtol = max(case.rtol, LEAST_RTOL.get(actual.dtype.name, 0))
        is_transform = case.model.graph.node[-1].op_type in ("DFT", "STFT")
        atol = max(case.atol, 1e-6 * np.abs(expected).max()) if is_transform else case.atol
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol, atol)


def check(case: TestCase, outputs: list[np.ndarray]) -> None:
    """An expanded case keeps the answer of the op that it spells out, in spite of rounding."""
    inputs, answers = case.data_sets[0]
    try:
        compare(case, outputs, answers)
    except AssertionError:
        if "_expanded" not in case.name:
            raise
        feeds = {port.name: x for port, x in zip(case.model.graph.input, inputs, strict=True)}
        compare(case, outputs, ReferenceEvaluator(case.model).run(None, feeds))


def judge(case: TestCase) -> Outcome:
    ops = frozenset(node.op_type for node in case.model.graph.node)
    try:
        with tempfile.TemporaryDirectory() as folder:
            check(case, run(case, Path(folder, "case.onnx")))
    except KernqError as error:
        grounds = (reason for reason, words in REFUSALS.items() if re.search(words, str(error)))
        return Outcome(case.name, ops, next(grounds, "wrong"), str(error))
    except AssertionError as error:
        return Outcome(case.name, ops, "wrong", str(error))
    return Outcome(case.name, ops, "passed")


def run_all() -> list[Outcome]:
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
    with ProcessPoolExecutor(len(os.sched_getaffinity(0)), context) as pool:
        return list(pool.map(judge, cases, chunksize=16))


def page(outcomes: list[Outcome]) -> str:
    ops = sorted(supported_ops())
    verdicts = Counter(outcome.verdict for outcome in outcomes)
    rows = []
    for op in ops:
        own = [each.verdict for each in outcomes if op in each.ops and each.ops.issubset(ops)]
        rows.append(f"| {op} | {own.count('passed')} | {sum(each in REFUSALS for each in own)} |")
    return PAGE.format(
        op_count=len(ops),
        version=onnx.__version__,
        total=len(outcomes),
        passed=verdicts["passed"],
        wrong=verdicts["wrong"],
        reasons="\n".join(f"| {reason} | {verdicts[reason]} |" for reason in REFUSALS),
        ops="\n".join(rows),
    )


def main(path: str) -> int:
    outcomes = run_all()
    Path(path).write_text(page(outcomes))
    wrong = [outcome for outcome in outcomes if outcome.verdict == "wrong"]
    for outcome in wrong:
        print(outcome.name, " ".join(outcome.detail.split())[:300])
    print(dict(Counter(outcome.verdict for outcome in outcomes)))
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
