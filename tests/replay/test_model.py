"""Both buffers against a list model, through any order of adding, sampling, pinning and reopening."""

import copy
import tempfile
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from armkit.replay import journal
from tests.replay.episodes import ListReplay, make_buffer, make_episode

ADD = st.tuples(st.integers(1, 6), st.sampled_from([False, False, False, True]), st.booleans())
OPERATIONS = st.lists(
    st.one_of(ADD, ADD, ADD, st.sampled_from(["prioritise", "snapshot", "restore", "release", "reopen"])),
    min_size=8,
    max_size=30,
)
SETTINGS = st.fixed_dictionaries(
    {
        "capacity": st.integers(7, 24),
        "timesteps": st.integers(1, 4),
        "n_step": st.integers(1, 4),
        "demo_fraction": st.sampled_from([None, 0.25]),
    }
)


@pytest.mark.parametrize("prioritisation", [False, True])
@pytest.mark.parametrize("place", ["memory", "durable", "mapped"])
@settings(max_examples=12)
@given(chosen=SETTINGS, operations=OPERATIONS)
def test_buffer_agrees_with_lists(prioritisation, place, chosen, operations):
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(journal, "SEGMENT_BYTES", 4000):
        directory = None if place == "memory" else folder
        chosen = chosen | {"prioritisation": prioritisation, "use_disk": place == "mapped"}
        buffer = make_buffer(directory, **chosen)
        model, priorities, highest, snapshots = ListReplay(buffer.config), {}, 1.0, []
        rng = np.random.default_rng(0)
        for number, operation in enumerate(operations):
            if operation == "prioritise" and priorities:
                # Evicted transitions are among these, and must not touch the ones now in their slots.
                values = rng.uniform(0.1, 5, len(priorities)).astype(np.float32)
                buffer.set_priority(list(priorities), values)
                priorities = dict(zip(priorities, values, strict=True))
                highest = max([highest, *(priorities[index] for index in model.transitions())])
            elif operation == "snapshot":
                snapshots.append((buffer.pin(), copy.deepcopy((model, priorities, highest))))
            elif operation == "restore" and snapshots:
                state, remembered = snapshots[rng.integers(len(snapshots))]
                buffer.restore(state)
                model, priorities, highest = copy.deepcopy(remembered)
            elif operation == "release":
                snapshots = snapshots[-1:]
                buffer.release_pins([state for state, _ in snapshots])
            elif operation == "reopen" and directory:
                buffer.shutdown()
                buffer = make_buffer(directory, **chosen)
                priorities, highest = dict.fromkeys(priorities, 1.0), 1.0
            elif isinstance(operation, tuple):
                length, demo, timeout = operation
                # Demos repeat, so that they share frames.
                episode = make_episode(number % 3 if demo else number, length, demo=demo, timeout=timeout)
                buffer.add_episode(episode)
                model.add(episode)
                priorities = dict.fromkeys(model.transitions(), highest) | priorities
            assert len(buffer) == len(model.transitions())
            if len(buffer):
                batch = buffer.sample_transition_batch()
                model.check_batch(batch)
                if prioritisation:
                    expected = [priorities[index] for index in batch["indices"].tolist()]
                    assert batch["sampling_probabilities"].tolist() == expected
        model.check_holds_exactly(buffer)
        buffer.shutdown()
