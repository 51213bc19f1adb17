"""The records that pickles and posteriors' files hold.

Each `x_record` turns something into plain values, and `x_from` turns those back.

    texts        a model's statements
    states       its data and interventions
    nodes        the labels of an array's cells
    beliefs      what an online filter knows
    posteriors   a model with its answer, or a prediction with what it was made from
    answers      the method, figures and warnings, with `marginals` and `draws`
    results      a marginal or a joint by itself

A change to any of them needs a new `stored.VERSION`.
"""
