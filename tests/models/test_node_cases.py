from pathlib import Path

import node_cases
import onnx

PAGE = Path(__file__).parents[2] / "docs/ops.md"


def test_no_case_of_onnx_is_wrong_and_the_page_of_ops_is_current():
    outcomes = node_cases.run_all()
    assert [outcome for outcome in outcomes if outcome.verdict == "wrong"] == []
    assert sum(outcome.verdict == "passed" for outcome in outcomes) > 1000
    if f"onnx {onnx.__version__}." in PAGE.read_text():
        assert node_cases.page(outcomes) == PAGE.read_text(), "run `make ops-page`"
