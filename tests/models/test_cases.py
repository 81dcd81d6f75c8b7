import pytest

from support.cases import case_names, load_case


@pytest.mark.parametrize("native", [False, pytest.param(True, marks=pytest.mark.native)])
@pytest.mark.parametrize("name", case_names())
def test_case_gives_tensorflows_result(host, name, native):
    case = load_case(name)
    case.check(case.run(host, native=native))
