"""What a user gives as data, turned into labelled arrays. Nothing here knows about models.

Values in memory are at this level:

- `arrays` has `Data`, the one form that every value takes, and `conversion` makes it from any Python value. That
  draws on `labels` for text and categories, `nested` for uneven lists, `narrow` for short floats, `masks` for
  masked arrays and `sparse` for sparse matrices.
- `tables` has named columns, `alignment` pairs their rows by label, and `keys` turns a long table into arrays.
  `tidy` goes the other way.
- `estimators` holds a scikit-learn estimator as a value, and `scalars` checks a numeric argument.
- `words` says what a typed word stands for, and `readings` how a whole column of them is read.
- `options` has what a user may state about a file.

`checks/` builds on those to guard against misreading a file, and `files/` on both to read one.
"""
