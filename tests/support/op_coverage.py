"""A pytest plugin. With --require-ops, each required op must be compared with TensorFlow."""

import pytest

from support import needs

_in_this_test = set()
_in_passed_tests = set()


def record(*ops):
    _in_this_test.update(ops)


def pytest_addoption(parser):
    parser.addoption("--require-ops", action="store_true", help=__doc__)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    # Attributes of a report reach the controlling process under xdist.
    report.compared_ops = sorted(_in_this_test)
    _in_this_test.clear()
    return report


def pytest_runtest_logreport(report):
    if report.passed:
        _in_passed_tests.update(getattr(report, "compared_ops", ()))


def pytest_sessionfinish(session):
    if session.config.getoption("--require-ops") and not hasattr(session.config, "workerinput"):
        required = (needs.cases() / "required-ops.txt").read_text().split()
        if untested := sorted(set(required) - _in_passed_tests):
            print(f"\nRequired ops that no test compared with TensorFlow: {', '.join(untested)}")
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
