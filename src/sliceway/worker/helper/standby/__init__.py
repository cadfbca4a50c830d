"""The worker's side of `recovery.standby`: a second copy of the program that waits, already imported.

`parking.py` explains where it waits. Everything here runs in the training image's Python.
"""
