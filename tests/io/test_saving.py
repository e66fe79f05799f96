"""Trajectories and states on disk."""

import warnings

import chex
import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.linkages import Y
from support.reference import ROOT

import diffphys as dp
from diffphys.io.npz import read_archive, write_archive

RANDOM = np.random.default_rng(0)


def made_up(*worlds):
    def rows(*shape):
        return RANDOM.normal(size=(*worlds, *shape)).astype(np.float32)

    time = np.broadcast_to(np.arange(5) / 240, (*worlds, 5))
    channels = {
        "=1+1.position": rows(5, 3),
        '</script><b>x, "y".inertia': rows(5, 3, 3),
        "energy": rows(5),
    }
    return dp.Trajectory(time, channels, {"elbow.torque": rows(4), "=1+1.force": rows(4, 3)})


def flail(**settings):
    bodies = [
        dp.Body(name, dp.Sphere(0.1), position=(x, 0, 0.1 + x))
        for x, name in ((0, "a"), (0.3, "b"))
    ]
    return dp.build(
        dp.Plane("floor"), bodies, dp.Hinge("j", "a", "b", anchor=(0, 0, 0.1), axis=Y), **settings
    )


@pytest.mark.parametrize("suffix", ["csv", "npz"])
@pytest.mark.parametrize("worlds", [(), (3,)])
def test_trajectory_reads_back_whole(tmp_path, suffix, worlds):
    path = made_up(*worlds)
    dp.write_trajectory(tmp_path / f"run.{suffix}", path)
    again = dp.read_trajectory(tmp_path / f"run.{suffix}")
    assert (list(again.channels), list(again.controls)) == (
        list(path.channels),
        list(path.controls),
    )
    for name in ["time", *path]:
        assert_array_equal(again[name].astype(path[name].dtype), path[name], strict=True)


def test_names_stay_text_in_a_csv_file(tmp_path):
    dp.write_trajectory(tmp_path / "run.csv", made_up())
    header = (tmp_path / "run.csv").read_text().splitlines()[0]
    assert ",'=1+1.position[0]," in header and ",=" not in header


@pytest.mark.parametrize("suffix", ["csv", "npz"])
def test_file_that_is_cut_off_anywhere_gives_an_error(tmp_path, suffix):
    file = tmp_path / f"run.{suffix}"
    dp.write_trajectory(file, dp.Trajectory(np.arange(12.0), {"energy": np.arange(12.0)}))
    whole = file.read_bytes()
    for length in range(len(whole) - 1):
        file.write_bytes(whole[:length])
        with pytest.raises(dp.DiffphysError, match=r"cut off|no data"):
            dp.read_trajectory(file)


def test_pickles_are_never_loaded(tmp_path):
    np.savez(tmp_path / "run.npz", index=np.array([{}], object))
    with pytest.raises(dp.DiffphysError, match="damaged"):
        dp.read_trajectory(tmp_path / "run.npz")


def test_restored_run_continues_bit_for_bit(tmp_path):
    state, params = flail()
    middle = dp.rollout(state, params, 60).final
    dp.write_state(tmp_path / "state.npz", middle)
    restored = dp.read_state(tmp_path / "state.npz", params)
    ends = [
        dp.rollout(start, params, 60).final
        for start in (middle, restored, dp.reset(middle, params))
    ]
    chex.assert_trees_all_equal(ends[0], ends[1])
    assert not np.array_equal(ends[0]["a.velocity"], ends[2]["a.velocity"])  # the memory matters

    with pytest.warns(dp.DiffphysWarning, match="solver memory does not fit"):
        other = dp.read_state(tmp_path / "state.npz", flail(dt=0.01)[1])
    assert all(np.array_equal(other[name], middle[name]) for name in middle)
    with pytest.raises(dp.DiffphysError, match=r'does not match the scene: it lacks "ball\.'):
        dp.read_state(tmp_path / "state.npz", dp.load(ROOT / "configs/ball.toml")[1])
    with pytest.raises(dp.DiffphysError, match="holds a state, and not a trajectory"):
        dp.read_trajectory(tmp_path / "state.npz")


def test_state_from_before_some_solver_memory_was_added_loads_without_a_warning(tmp_path):
    state, params = flail()
    state, file = jax.tree.map(lambda table: table + 0.25, state), tmp_path / "state.npz"
    dp.write_state(file, state)
    groups, index = read_archive(file, "state", ("values", "memory"))
    added = {table.key for table in state._layout.tables if table.added}
    assert added >= {"solver_residual", "joint_effort", "joint_energy_error"}
    zeros = {key: 0 * groups["memory"].pop(key) for key in added}
    write_archive(file, "state", groups, layout=index["layout"])
    with warnings.catch_warnings(action="error"):
        chex.assert_trees_all_equal(dp.read_state(file, params), state._with(zeros))


def test_batch_of_states_reads_back(tmp_path):
    states, params = dp.batch(*dp.load(ROOT / "configs/ball.toml"), {"time": [1.0, 2.0]})
    dp.write_state(tmp_path / "states.npz", states)
    chex.assert_trees_all_equal(dp.read_state(tmp_path / "states.npz", params), states)
