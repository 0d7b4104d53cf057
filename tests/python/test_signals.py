"""Ctrl-C while the library is at work."""

import os
import signal
import sys
import threading

import pytest

from samebits.torch import flex_attention, options
from tests.python.devices import assert_close, operands, plain_attention


@pytest.fixture(autouse=True)
def _ctrl_c_raises():
    """A shell starts a background job with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def interrupt_inside(function):
    """Sends Ctrl-C once the main thread has stayed on one line of `function`, which calls the library."""

    def watch():
        before = None
        while not done.wait(0.02):
            frame = sys._current_frames()[threading.main_thread().ident]
            place = frame.f_code.co_name, frame.f_lasti
            if place == before and place[0] == function:
                return os.kill(os.getpid(), signal.SIGINT)
            before = place

    done = threading.Event()
    threading.Thread(target=watch, daemon=True).start()
    return done


@pytest.mark.parametrize("backend", ["eager", "emulator"])
def test_ctrl_c_stops_a_launch_that_would_take_hours(backend):
    small = operands("cpu", 1, 1, 12, 16)
    endless = small[1][:, :, :1].expand(1, 1, 2**19, 16)
    with options(backend=backend):
        flex_attention(*small)
        done = interrupt_inside("_launch")
        with pytest.raises(KeyboardInterrupt):
            flex_attention(endless, endless, endless)
        done.set()
        assert_close(flex_attention(*small), plain_attention(*small))


def test_ctrl_c_stops_a_compile_and_leaves_nothing_half_made(tmp_path, monkeypatch):
    def entries():
        return [each for each in tmp_path.rglob("*") if each.is_file() and each.stat().st_size]

    monkeypatch.setenv("SAMEBITS_CACHE_DIR", str(tmp_path))
    tensors = operands("cpu", 1, 3, 12, 40)
    with options(backend="emulator"):
        done = interrupt_inside("_compile")
        with pytest.raises(KeyboardInterrupt):
            flex_attention(*tensors)
        done.set()
        assert not entries()
        assert_close(flex_attention(*tensors), plain_attention(*tensors))
        assert entries()
