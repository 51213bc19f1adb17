"""The Python front: a thin layer of immutable values over the compiler."""
