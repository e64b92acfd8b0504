import pytest

from dbiased_jax.metrics.scorer import Scorer
from tests.metrics import golden


@pytest.mark.parametrize("name", golden.CASES)
def test_scorer_gives_the_reference_figures(shared, name):
    case = golden.load(shared, name)
    scorer = Scorer(case.vocabulary, protocol=case.protocol, task=case.task, seen=case.seen)
    for truth, prediction in case.images:
        scorer.add(truth, prediction)
    golden.assert_matches(scorer.result().to_json(), case)
