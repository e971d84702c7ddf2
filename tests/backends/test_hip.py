import pytest

from tunery.backends import hip


@pytest.mark.parametrize(("host_s", "ticks"), [(0.002, 300_000), (60.0, 10_000_000)])
def test_the_device_is_held_for_longer_than_the_host_enqueues_within_a_limit(host_s, ticks):
    waits, clock = [], iter([0.0, host_s]).__next__
    hold = hip.head_start(lambda args, stream: waits.append(args), lambda stream: None, None, clock)
    hold(None)
    assert waits == [[ticks]]
