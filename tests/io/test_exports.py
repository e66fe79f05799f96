"""Files of tracking programs, and headers and times that could be misread."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.reference import G, rotation

import diffphys as dp

QUALISYS = (
    "NO_OF_FRAMES\t2\nFREQUENCY\t100\nTIME_STAMP\t2020-01-01, 10:00:00\t9.5\nMARKER_NAMES\ta\tb\n"
)
MARKERS = "0.000\t0.000\t0.000\t100\t200\t300\n", "1\t2\t3\t400\t500\t600\n"
NUMBERED = f"1\t0.00\t{MARKERS[0]}2\t0.01\t{MARKERS[1]}"
VICON = (
    "Objects\n100\n,,Global Angle a,,,,,,Global Angle b,,,,,\nFrame,Sub Frame"
    + ",RX,RY,RZ,TX,TY,TZ" * 2
)
VICON += "\n," + ",rad,rad,rad,mm,mm,mm" * 2
VICON += "\n1,0,,,,,,,0.1,0.2,0.3,100,200,300\n2,0,0,0,0,1,2,3,0.1,0.2,0.4,400,500,600\n"
EXPORTS = {
    "qualisys": QUALISYS + "Frame\tTime\ta X\ta Y\ta Z\tb X\tb Y\tb Z\n" + NUMBERED,
    "qualisys without headers": QUALISYS + NUMBERED,
    "qualisys without times": QUALISYS + "".join(MARKERS),
    "qualisys bodies": QUALISYS.replace("MARKER", "BODY")
    + "a X\tY\tZ\tb X\tY\tZ\n"
    + "".join(MARKERS),
    "trc": "PathFileType\t4\t(X/Y/Z)\tf.trc\nDataRate\tCameraRate\tUnits\n100\t100\tmm\n"
    "Frame#\tTime\ta\t\t\tb\t\t\n\t\tX1\tY1\tZ1\tX2\tY2\tZ2\n\n" + NUMBERED,
    "qualisys under a title": "Trial 1\n" + QUALISYS + NUMBERED,
    "vicon": VICON,
}
TIME = np.arange(30) / 100


def read(file, text, **options):
    return dp.read_trajectory(file(text), body="ball", **options)


@pytest.mark.parametrize("program", EXPORTS)
def test_track_chooses_an_object_whose_millimetres_become_metres(file, program):
    data = read(file, EXPORTS[program], track="b", up="z")
    assert_allclose(data.time, [0, 0.01])
    assert_allclose(data["ball.position"], [(0.1, 0.2, 0.3), (0.4, 0.5, 0.6)])
    if program != "trc":
        assert np.isnan(read(file, EXPORTS[program], track="a")["ball.position"][0]).all()
    with pytest.raises(dp.DiffphysError, match=r'has 2 objects.*"a", "b"'):
        read(file, EXPORTS[program])


def test_vicons_rotations_are_helical_or_quaternions_and_others_are_not_guessed(file):
    turned = rotation(read(file, VICON, track="b")["ball.orientation"])
    assert_allclose(turned.as_rotvec(), [(0.1, 0.2, 0.3), (0.1, 0.2, 0.4)])
    text = "Objects\n50\n,,Global Angle (Quaternion) c\nFrame,Sub Frame,RX,RY,RZ,RW,TX,TY,TZ\n"
    data = read(file, text + ",,,,,,mm,mm,mm\n1,0,0.6,0,0,0.8,1,2,3\n")
    assert_allclose(data["ball.orientation"], [(0.8, 0.6, 0, 0)])
    with pytest.warns(dp.DiffphysWarning, match="may be in Euler angles"):
        assert "ball.orientation" not in read(file, VICON.replace("rad", "deg"), track="b")


def test_deeplabcuts_pixels_have_y_down_and_doubtful_points_are_counted(file):
    text = "scorer" + ",net" * 6 + "\nbodyparts,a,a,a,b,b,b\ncoords" + ",x,y,likelihood" * 2 + "\n"
    text += "".join(f"{i},0,0,0.1,{i},{500 * G * t**2},1.0\n" for i, t in enumerate(TIME))
    options = {"fps": 100, "scale": 0.001}
    data = read(file, text, track="b", up="-y", **options)
    assert_allclose(data["ball.position"][:, ::2], np.c_[TIME / 10, -G / 2 * TIME**2])
    for up, scale in ((None, 0.001), ("y", 0.001), ("y", 0.02)):
        with pytest.warns(dp.DiffphysWarning, match='falls upwards.*up="-y"'):
            read(file, text, track="b", up=up, fps=100, scale=scale)
    with pytest.warns(dp.DiffphysWarning, match='"a likelihood" is below 0.6 in 30 rows'):
        read(file, text, track="a", up="-y", **options)


def test_trackers_masses_are_tracks_and_its_momentum_is_no_position(file):
    text = "#multi:\n\tmass A\t\tmass B\t\t\nt\tx\ty\tx\ty\tpx\n0\t0\t1\t2\t3\t9\n"
    assert_allclose(read(file, text, track="mass B", up="y")["ball.position"], [(2, np.nan, 3)])
    assert read(file, "mass A\nt\tx\tpx\tpy\n0\t1\t9\t9\n")["ball.position[0]"] == 1
    with pytest.raises(dp.DiffphysError, match='"px" is a momentum'):
        read(file, "mass A\nt\tpx\n0\t9\n")
    assert_allclose(read(file, "t,px,py,pz\n0,1,2,3\n")["ball.position"], [(1, 2, 3)])


@pytest.mark.parametrize(
    ("header", "channel", "factor"),
    [
        ("Acceleration x (m/s^2)", "imu.accelerometer[0]", 1),
        ("a [CM/S²]", "imu.accelerometer[0]", 0.01),
        ("Z (MM)", "rail.offset", 1e-3),
        ("z (nm)", "rail.offset", 1e-9),
        ("height_inches", "rail.offset", 0.0254),
        ("angle_Deg", "hinge.angle", np.pi / 180),
        ("z_min", "rail.offset", 1),
        ("ball_h", "rail.offset", 1),
        ("z_foot", "rail.offset", 1),
        ("x_CM", "rail.offset", 1),
        ("X_CM", "rail.offset", 0.01),
        ("torque_nm", "hinge.torque", 1),
        ("force_FT", "rail.force", 1),
    ],
)
def test_units_are_read_in_any_case_and_only_where_they_fit(file, header, channel, factor):
    data = dp.read_trajectory(
        file(f'"Time (S)","{header}"\n0.5,2.0E0\n'), columns={channel: header}
    )
    assert_allclose([data.time[0], data[channel][0]], [0.5, 2 * factor])


@pytest.mark.parametrize(
    "times",
    [
        ("2026-01-01T23:59:59.900Z", "2026-01-02T01:00:00.150+01:00"),
        ("2026-01-01 10:00:00", "2026-01-01 10:00:00.25"),
        ("9:59:59.75", "10:00:00"),
    ],
)
@pytest.mark.parametrize("table", ["timestamp,z\n{},NA\n{},1\n", "t;z\n{};NA\n{};1,0\n"])
def test_clock_times_count_from_the_first_and_na_is_not_observed(file, times, table):
    data = read(file, table.format(*times))
    assert_allclose(data.time, [0, 0.25])
    assert_allclose(data["ball.position[2]"], [np.nan, 1])


def test_doubts_about_time_are_named(file):
    with pytest.warns(dp.DiffphysWarning, match='fps=30 is used, but differs from the time in "t"'):
        read(file, "t,z\n0,1\n0.01,1\n0.02,1\n", fps=30)
    assert_allclose(read(file, "t,z\n0,1\n0.033,1\n0.067,1\n", fps=30).time, np.arange(3) / 30)
    with pytest.warns(dp.DiffphysWarning, match="taken as seconds, but rises by 10"):
        read(file, "t,z\n0,1\n10,1\n20,1\n")
    assert read(file, "t (s),z\n0,1\n10,1\n").time[1] == 10
    with pytest.raises(dp.DiffphysError, match=r"line 3: .* ISO 8601"):
        read(file, "t,z\n10:00:00,1\nsoon,1\n")
    with pytest.raises(dp.DiffphysError, match="has a unit of length"):
        read(file, "t (mm),z\n0,1\n")


def test_another_encoding_is_read_once_it_is_named(file):
    content, columns = "t;a (°)\n0,5;90,0\n".encode("cp1252"), {"hinge.angle": "a"}
    with pytest.raises(dp.DiffphysError, match='encoding="cp1252"'):
        read(file, content, columns=columns)
    data = read(file, content, columns=columns, encoding="cp1252")
    assert_allclose(data["hinge.angle"], [np.pi / 2])


@pytest.mark.parametrize("frames", ["Frames: 2", "Frames : 2", "Frames:2"])
def test_bvh_may_space_its_colons_freely_and_have_two_end_sites(file, frames):
    ends = "End Site { OFFSET 1 0 0 } End Site { OFFSET 0 1 0 }"
    text = f"HIERARCHY ROOT a:b {{ OFFSET 0 0 0 CHANNELS 1 Xposition {ends} }}\nMOTION\n{frames}\n"
    animation = dp.read_bvh(file(text + "Frame Time:0.5\n1\n2\n"))
    assert list(animation.skeleton.names) == ["a:b", "a:b_end", "a:b_end2"]
    assert_allclose(animation.time, [0, 0.5])
