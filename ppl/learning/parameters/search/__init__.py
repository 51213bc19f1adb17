"""What EM and gradient ascent share, since a likelihood with hidden variables has many peaks.

starts.py            Where a search starts.
surveying.py         Starts for a likelihood that is not concave, from a search among many candidates.
restarts.py          Several searches, of which the best is finished.
ties.py              The choice among fits that are equally likely.
label_switching.py   The parameters that describe the same model once two hidden labels are swapped.
"""
