"""Batches that are decoded ahead, in groups."""

import itertools
import warnings

import numpy as np
import pytest
import wavelith
from common import CUT_BYTES, GRAY, GRAY_BYTES, RGB, RGB_BYTES, same
from wavelith import DecodeError, Item
from wavelith._loader import Loader
from wavelith._pipeline import map_ahead


def corner(x, source=RGB_BYTES):
    return Item(source, region=(x % 30, 0, 4, 4))


def picture(x):
    return RGB[:4, x % 30 : x % 30 + 4]


@pytest.fixture
def groups(monkeypatch):
    """The number of batches in each group."""
    sizes, together = [], Loader._together
    monkeypatch.setattr(Loader, "_together", lambda self, lists: sizes.append(len(lists)) or together(self, lists))
    return sizes


def test_grouped_batches_equal_lone_ones_and_have_memory_of_their_own(cuda, groups):
    lists = [[corner(at + x) for x in range(1 + at % 3)] for at in range(40)]
    batches = list(cuda.decode_batches(lists))
    assert max(groups) > 4
    for at, batch in enumerate(batches):
        same(batch, np.stack([picture(at + x) for x in range(1 + at % 3)]))
        assert batch._on_gpu.nbytes == np.asarray(batch).nbytes


@pytest.mark.parametrize("place", [0, 1])
def test_a_failure_in_a_group_belongs_to_its_batch(cuda, groups, place):
    lists = [[corner(at), corner(at)] for at in range(30)]
    lists[25][place] = corner(0, CUT_BYTES)
    batches = list(cuda.decode_batches(lists, on_error="collect"))
    assert {at: list(batch.errors) for at, batch in enumerate(batches) if batch.errors} == {25: [place]}
    assert not np.asarray(batches[25])[place].any()
    same(np.asarray(batches[25])[1 - place], picture(25))

    ahead = cuda.decode_batches(lists)
    assert len(list(itertools.islice(ahead, 25))) == 25
    with pytest.raises(DecodeError, match=f"item {place}"):
        next(ahead)
    assert max(groups) > 4


def test_a_wrong_item_in_a_group_is_named_in_its_batch(cuda):
    lists = [[corner(at), 7 if at == 25 else corner(at)] for at in range(30)]
    ahead = cuda.decode_batches(lists)
    assert len(list(itertools.islice(ahead, 25))) == 25
    with pytest.raises(TypeError, match="in item 1"):
        next(ahead)


def test_batches_may_differ_in_shape_and_type(cuda):
    lists = [[corner(at, GRAY_BYTES if at in (20, 23) else RGB_BYTES)] for at in range(30)]
    for at, batch in enumerate(cuda.decode_batches(lists)):
        same(batch, (GRAY[:4, at : at + 4] if at in (20, 23) else picture(at))[None])


def test_a_warning_in_a_group_names_the_item_in_its_batch(cuda):
    lists = [[corner(at), corner(at, CUT_BYTES if at == 25 else RGB_BYTES)] for at in range(30)]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        batches = list(cuda.decode_batches(lists, lenient=True))
    assert {at: list(batch.warnings) for at, batch in enumerate(batches) if batch.warnings} == {25: [1]}
    assert [str(warning.message)[:7] for warning in caught] == ["item 1:"]


@pytest.mark.parametrize("source", [bytearray(RGB_BYTES), memoryview(bytearray(RGB_BYTES)).toreadonly()], ids=["own", "view"])
def test_buffers_that_can_be_refilled_are_not_grouped(cuda, groups, source):
    assert len(list(cuda.decode_batches([[corner(0, source)]] * 20))) == 20
    assert max(groups, default=1) == 1


@pytest.mark.parametrize("prefetch", [None, "auto"])
def test_a_generator_is_read_far_ahead_only_if_asked(cuda, prefetch):
    read = []
    lists = (read.append(at) or [corner(at)] for at in range(30))
    reach = max(len(read) - at - 1 for at, _ in enumerate(cuda.decode_batches(lists, prefetch=prefetch)))
    assert reach > 8 if prefetch else reach == 2


def test_a_key_that_stops_an_iteration_loses_no_batch_in_silence():
    pytest.importorskip("torch")
    from wavelith.torch import batches

    items = iter([corner(0)] * 3)
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(batches(range(6), 1, key=lambda _: next(items), decoder="cpu"))


def test_groups_keep_to_the_memory_budget(cuda, groups):
    decoder = wavelith.Decoder(cuda.device)
    decoder.set_memory_budget(16 * 4 * picture(0).nbytes)
    assert len(list(decoder.decode_batches([[corner(at)] for at in range(40)]))) == 40
    assert max(groups) == 4


@pytest.mark.parametrize(("most_ahead", "size", "reach"), [(None, 1, 2), (None, 4, 8), (1, 4, 1), (5, 4, 5)])
def test_inputs_are_read_steadily_and_only_so_far_ahead(most_ahead, size, reach):
    read, counts = [], []
    inputs = (read.append(each) or each for each in range(50))
    for at, output in enumerate(map_ahead(iter, inputs, lambda: size, most_ahead)):
        assert output == at
        counts.append(len(read))
    assert max(count - at - 1 for at, count in enumerate(counts)) == reach
    assert max(np.diff(counts)) <= 2


def test_a_source_that_fails_has_its_earlier_batches_delivered():
    def source():
        yield from range(20)
        raise OSError("gone")

    outputs = map_ahead(iter, source(), lambda: 4, None)
    assert list(itertools.islice(outputs, 20)) == list(range(20))
    with pytest.raises(OSError, match="gone"):
        next(outputs)


def test_stopping_early_leaves_the_source_open():
    source = (each for each in range(20))
    outputs = map_ahead(iter, source, lambda: 1, None)
    next(outputs)
    outputs.close()
    assert next(source) == 3
