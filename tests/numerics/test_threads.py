import pytest

from cellplasticity.numerics.threads import map_parallel


@pytest.fixture(autouse=True)
def use_three_threads(monkeypatch):
    monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", 3)


def test_results_preserve_input_order():
    assert map_parallel(lambda value: value**2, range(50)) == [value**2 for value in range(50)]


def test_progress_exception_propagates():
    with pytest.raises(ZeroDivisionError):
        map_parallel(abs, range(50), lambda fraction: fraction / 0)
