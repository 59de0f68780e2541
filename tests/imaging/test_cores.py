import gc
import threading
import weakref

import numpy as np
import pytest

from cbir_node.imaging.cores import both, in_parallel, using_cores


def test_work_stays_in_the_callers_thread_unless_cores_were_given():
    with using_cores(4):
        in_parallel(abs, range(20))
    assert set(in_parallel(lambda _: threading.get_ident(), range(20))) == {threading.get_ident()}


@pytest.mark.parametrize("cores", [1, 2, 5])
def test_nested_work_comes_back_in_order(cores):
    with using_cores(cores):
        table = in_parallel(lambda row: in_parallel(lambda column: (row, column), range(7)), range(9))
    assert table == [[(row, column) for column in range(7)] for row in range(9)]


def test_every_core_works_at_once():
    meeting = threading.Barrier(3, timeout=60)
    with using_cores(3):
        assert sorted(in_parallel(lambda _: meeting.wait(), range(3))) == [0, 1, 2]


def test_the_error_is_that_of_the_first_piece_even_if_it_fails_last():
    second_failed = threading.Event()

    def first():
        assert second_failed.wait(60)
        raise KeyError

    def second():
        second_failed.set()
        raise ValueError

    with using_cores(2), pytest.raises(KeyError):
        both(first, second)


@pytest.mark.parametrize("cores", [1, 3])
def test_arrays_are_freed_without_the_garbage_collector(cores):
    gc.disable()
    try:
        with using_cores(cores):
            made = [weakref.ref(one) for one in in_parallel(np.zeros, range(5))]
        assert [one() for one in made] == [None] * 5
    finally:
        gc.enable()
