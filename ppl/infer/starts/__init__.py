"""Where `fit`, `map` and the chains of NUTS start. The search itself is `optimise/multistart.py`.

concavity.py    tells from the model's lines whether there can be several peaks or a plateau, so that a search is needed
guesses.py      works back from the data to values of the right size for each unknown
sizes.py        says how large the parts of an expression are, for those guesses
candidates.py   mixes those guesses with draws from the priors, and with numbers of every size
inverse.py      turns the unknowns' values into a density's unconstrained numbers
init.py         checks the values that the user gives as `init`
ground.py       prepares a density for searches, and holds the scales of its groups
profile.py      maximises or integrates a density over all but its scales
scales.py       scans the scales of a density that needs no other search, since it can have several peaks along those
survey.py       runs the search on a density, and gives its peaks and a start for each chain
dispersal.py    scatters the chains' starts about a peak
"""
