"""The constraint solver. Start reading at `constraints.py`, and then `newton.py`."""
