"""Counts people in frames that your own code reads: python examples/count_own_frames.py VIDEO X1,Y1,X2,Y2"""

import sys

import cv2

import edge_reid


def read_frames(capture):
    while (frame := capture.read()[1]) is not None:
        yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)


capture = cv2.VideoCapture(sys.argv[1])
if not capture.isOpened():
    sys.exit(f"cannot open {sys.argv[1]}")
source = edge_reid.open_source(read_frames(capture), fps=capture.get(cv2.CAP_PROP_FPS))
for crossing in edge_reid.Pipeline(source, edge_reid.Line.parse(sys.argv[2])).crossings():
    print(f"{crossing.time_s:.1f} s {crossing.direction}")
capture.release()
