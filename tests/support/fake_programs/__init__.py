"""Fakes of the programs that the scripts in launch/ call. None of them opens a connection.

`sandbox.py` puts them on PATH. Each logs its call, and keeps its state under $FAKE_ROOT.
"""
