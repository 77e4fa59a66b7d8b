import numpy as np
import pytest

from ccm_gpu.data.datasets.irma import CodeTree, hedged_codes, is_irma_code
from ccm_gpu.errors import UserError

# A made-up first axis with 10, 3, 9 and 16 choices along 318a, and three small ones.
FIRST_AXIS = sorted([*"0123456789", "30", "31", "32", *(f"31{i}" for i in range(9)), *(f"318{i:x}" for i in range(16))])
AXES = [FIRST_AXIS, *[["0", "1", "10", "11", "110", "111"]] * 3]
LINE_STYLES = [
    lambda code: "\t" * (len(code) - 1) + f"[{code}] a name",
    lambda code: "  " * (len(code) - 1) + f"[{code[-1]}] a name",
    lambda code: f"{code};a name",
    lambda code: f'"{code}","a name"',
]


@pytest.fixture(params=LINE_STYLES)
def tree(request, tmp_path):
    lines = [line for codes in AXES for line in ["* next axis", *map(request.param, codes), ""]]
    (tmp_path / "codes.txt").write_text("\n".join(lines))
    return CodeTree.from_file(tmp_path / "codes.txt")


def test_the_worked_example(tree):
    errors = {"318a": 0, "318*": 0.024465, "3187": 0.048931, "31**": 0.082457, "3177": 0.164915, "3***": 0.343422}
    for guess, expected in (errors | {"32**": 0.686843, "1000": 1}).items():
        assert 4 * tree.error("318a-111-111-111", f"{guess}-111-111-111") == pytest.approx(expected, abs=1e-6)
    assert tree.official


def test_wildcards_zeros_and_clutter(tree):
    assert tree.error("318a-100-110-000", "318a-1**-11*-***") == 0
    assert tree.error("318a-100-110-000", "318a-0**-110-000") == 0.25
    assert tree.error("318a-111-111-111", "****-***-***-***") == pytest.approx(0.5)
    assert tree.error("318a-111-111-111", "1000-000-000-000") == pytest.approx(1)
    assert tree.error("318a-111-CCC-CCC", "1000-000-000-000") == pytest.approx(0.5)
    # Weights 1/2, 1/4 and 1/6, of which the last is free.
    assert tree.error("318a-110-111-111", "318a-***-111-111") == pytest.approx(0.5 * (3 / 4) / (11 / 12) / 4)


def test_a_tree_from_labels_is_unofficial():
    tree = CodeTree.from_labels(["1121-110-411-700", "1121-110-412-700", "1121-110-500-700", "CCCC-CCC-CCC-CCC"])
    assert not tree.official
    # Weights 1/2, 1/2 and 1/6.
    assert tree.error("1121-110-411-700", "1121-110-412-700") == pytest.approx((1 / 6) / (7 / 6) / 4)


def test_refusals(tree, tmp_path):
    with pytest.raises(UserError, match="has no 120 on axis 2"):
        tree.error("318a-120-111-111", "318a-111-111-111")
    with pytest.raises(UserError, match="'hand' is not an IRMA code"):
        tree.error("318a-111-111-111", "hand")
    (tmp_path / "classes.txt").write_text("1;1121-110-411-700\n2;1121-110-412-700\n")
    with pytest.raises(UserError, match=r"classes\.txt: does not list four axes"):
        CodeTree.from_file(tmp_path / "classes.txt")


def test_is_irma_code():
    assert all(map(is_irma_code, ["1121-127-700-500", "112d-4a0-91c-700", "CCCC-CCC-CCC-CCC"]))
    assert not any(map(is_irma_code, ["51", "11-1-70-5", "1121-127-700-5**", "1121-127-700-5000", "left-leg-top-end"]))


@pytest.mark.parametrize("threshold", [0, 0.3, 0.6, 0.9, 1])
def test_hedging_matches_a_plain_loop(threshold):
    rng = np.random.default_rng(0)
    classes = sorted({"1" + "-".join("".join(rng.choice(list("112"), 3)) for _ in range(4)) for _ in range(12)})
    probabilities = rng.dirichlet(np.full(len(classes), 0.3), size=30)
    expected = []
    for row in probabilities:
        best = classes[row.argmax()]
        code = list(best)
        for start, end in [(0, 4), (5, 8), (9, 12), (13, 16)]:
            for position in range(start, end):
                prefix = slice(start, position + 1)
                if (
                    sum(p for p, other in zip(row, classes, strict=True) if other[prefix] != best[prefix])
                    > 1 - threshold
                ):
                    code[position] = "*"
        expected.append("".join(code))
    assert hedged_codes(classes, probabilities.astype(np.float32), threshold) == expected
