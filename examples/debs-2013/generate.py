#!/usr/bin/env python3
"""Writes positions.csv: twenty seconds of scripted play, sampled five times a second."""

from collections.abc import Sequence
from itertools import pairwise
from math import hypot
from pathlib import Path

# Each track is a list of (second, x, y), with straight lines between them.
PLAYERS = {
    (11, 12): [(0, 20, 0), (4, 20, 0), (9, 20, 20), (10, 20, 27), (20, 20, 27)],
    (21, 22): [(0, 26, 22), (20, 26, 22)],
    (31, 32): [(0, 30, 10), (14, 30, 10), (16, 34, 10), (20, 34, 10)],
}
BALL = [
    (0, 20, 0.5),
    (1, 20, 0.5),
    (2, 20.5, 0.5),
    (3, 25, 5),
    (5, 30, 10.5),
    (8, 53, 10.5),
    (11, 26, 22.5),
    (11.6, 26, 35),
    (13, 30, 10.5),
    (15, 26, 22.5),
    (18, 26, 22.5),
    (18.6, 40, 35),
    (20, 40, 35),
]
# The jolt at 3 s is a bounce far from anyone, and the one at 15 s comes while play is stopped.
JOLTS = {1, 2, 3, 5, 11, 13, 15, 18}


Track = Sequence[tuple[float, float, float]]


def row(second: float, sensor: int, track: Track, sideways: float = 0, acceleration: float = 0) -> str:
    (t0, x0, y0), (t1, x1, y1) = next((a, b) for a, b in pairwise(track) if a[0] <= second < b[0])
    vx, vy = (x1 - x0) / (t1 - t0), (y1 - y0) / (t1 - t0)
    values = [x0 + vx * (second - t0) + sideways, y0 + vy * (second - t0), 0.1, hypot(vx, vy), acceleration, vx, vy, 0]
    return f"2013-01-01T15:00:{second:04.1f}Z,{sensor}," + ",".join(f"{round(value, 2):g}" for value in values)


lines = ["ts,sensor,x,y,z,speed,acceleration,vx,vy,vz"]
for second in (tick / 5 for tick in range(100)):
    lines.append(row(second, 4, BALL, acceleration=80 if second in JOLTS else 5))
    for legs, track in PLAYERS.items():
        lines += [row(second, leg, track, sideways) for leg, sideways in zip(legs, (-0.1, 0.1), strict=True)]
Path(__file__).with_name("positions.csv").write_text("\n".join(lines) + "\n")
