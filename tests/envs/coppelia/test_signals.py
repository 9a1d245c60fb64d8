import ctypes
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from tests.envs.coppelia.double import failed_call, state

TAKEN = (signal.SIGINT, signal.SIGTERM)


class Interrupted(BaseException): ...


def interrupt(number, frame):
    raise Interrupted


def native_handlers():
    """Read, since sending a signal to find out would end pytest if the default were back."""
    actions = [ctypes.create_string_buffer(256) for _ in TAKEN]
    for number, action in zip(TAKEN, actions, strict=True):
        ctypes.CDLL(None).sigaction(number, None, action)
    return [ctypes.c_void_p.from_buffer(action).value for action in actions]


@pytest.fixture
def handle_with(install):
    install()
    before = {number: signal.getsignal(number) for number in TAKEN}

    def handle_with(handler):
        for number in TAKEN:
            signal.signal(number, handler)
        return native_handlers()

    yield handle_with
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.mark.parametrize("handler", [interrupt, signal.SIG_IGN, signal.SIG_DFL])
@pytest.mark.parametrize("failing", [None, "launch", "get_task", "shutdown"])
@pytest.mark.parametrize("in_thread", [False, True])
def test_our_handlers_outlast_launch_and_shutdown(handle_with, make_env, handler, failing, in_thread):
    ours, env, folder = handle_with(handler), make_env(), Path.cwd()
    state.faults[failing] = [failed_call()]
    with ThreadPoolExecutor(1) as pool:
        for call in (lambda: env.reset(seed=0), env.close):
            with suppress(RuntimeError):
                pool.submit(call).result() if in_thread else call()
            assert (native_handlers(), signal.getsignal(signal.SIGTERM)) == (ours, handler)
    assert (state.launches, state.running, Path.cwd()) == (1, 0, folder)


def sigterm_within(call, ours, times=1):
    """Has SIGTERM arrive in the middle of a call. The list returned says whether the call went on."""

    def send():
        deadline = time.monotonic() + 30
        while native_handlers() != ours:
            assert time.monotonic() < deadline
            time.sleep(0.001)
        for _ in range(times):
            signal.raise_signal(signal.SIGTERM)
        went_on.append(True)

    went_on, state.faults[call] = [], [send]
    return went_on


def test_a_signal_waits_for_launch_and_shutdown_and_leaves_closing_to_the_caller(handle_with, make_env):
    ours, env = handle_with(interrupt), make_env()
    went_on = sigterm_within("launch", ours)
    with pytest.raises(Interrupted):
        env.reset(seed=0)
    assert went_on and state.running
    went_on = sigterm_within("shutdown", ours)
    with pytest.raises(Interrupted):
        env.close()
    assert went_on and not state.running
    make_env().reset(seed=0)


def test_a_second_signal_ends_a_launch_that_hangs(handle_with, make_env):
    ours, env, folder = handle_with(interrupt), make_env(), Path.cwd()
    went_on = sigterm_within("launch", ours, times=2)
    with pytest.raises(Interrupted):
        env.reset(seed=0)
    assert not went_on and (native_handlers(), Path.cwd()) == (ours, folder)
    env.reset(seed=0)
    assert (state.launches, state.running) == (2, 1)


@pytest.mark.parametrize("call", ["reset", "step", "get_demo"])
def test_a_signal_in_an_episode_passes_through_and_closes_nothing(handle_with, make_env, call):
    ours, env = handle_with(interrupt), make_env()
    sigterm_within(call, ours)
    with pytest.raises(Interrupted):
        env.demonstrate(seed=0)
        env.reset(seed=0)
        env.step([0.2, 0.0, 0.8, 0, 1, 0, 0, 1])
    assert state.running == 1
