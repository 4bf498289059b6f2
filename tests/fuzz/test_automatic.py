import pytest
from fuzz.automatic import check_chain
from fuzz.cases import Case
from fuzz.choices import Choices


@pytest.mark.parametrize("seed", range(40))
def test_a_random_pipeline_scheduled_by_the_rules_gives_numpys_answer(seed):
    case = Case(Choices(seed), is_automatic=True)
    assert case.failure() is None, case.standalone()


@pytest.mark.parametrize("seed", range(30))
def test_a_chain_of_operators_scheduled_by_the_rules_gives_numpys_answer(seed):
    check_chain(seed)
