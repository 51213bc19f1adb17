"""Reading what follows `~`.

outcomes.py             the axes and labels of what is drawn
reader.py               one case for each kind of right side
families.py             a named family, such as `Normal(m, s)`, cut down to the variable's type
spreads.py              `N(m, s^2)`, and whether its second argument is a variance
ordinal.py              an ordered outcome, whose labels are one more than its cutpoints
angles.py               the range of an angle that has no type, as its data tells it
variants.py             the form of a family that suits one line, as a type chooses the range of an angle
tables.py               `Table(parents) { rows }`
learned.py              `Learned(estimator, parents...)`
own.py                  a def's own density
integrals.py            whether that integrates to 1
normal.py               whether it is a normal density
log_probabilities.py    `logpdf`, `logcdf` and `logccdf`
"""
