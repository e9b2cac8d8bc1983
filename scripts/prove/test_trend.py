"""A leak is told from warming up, and from a sawtooth."""

import unittest

from trend import Allowance, is_level

ALLOWANCE = Allowance(share=0.02, amount=1)


class Trend(unittest.TestCase):
    def test_a_cache_that_fills_in_the_first_half_is_level(self):
        assert is_level([100 + min(it, 50) for it in range(100)], ALLOWANCE)

    def test_a_sawtooth_with_a_spike_is_level(self):
        assert is_level([100 + it % 5 * 30 for it in range(99)] + [900], ALLOWANCE)

    def test_a_slow_leak_is_not(self):
        assert not is_level([100 + it / 10 for it in range(100)], ALLOWANCE)

    def test_a_leak_that_begins_late_is_not(self):
        assert not is_level([100 + max(it - 80, 0) for it in range(100)], ALLOWANCE)
