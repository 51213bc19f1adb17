"""Time: the plates that a model steps along.

steps.py          decides what one step is
horizon.py        stretches a plate, for a forecast or for online filtering
open_inputs.py    tells which inputs an online filter can change without elaborating again
window_events.py  fits the `observe` lines to an online filter's window
"""
