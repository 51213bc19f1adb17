"""The Python interface: immutable values in front of the compiler and the planner.

Start at `models`. A `Model` holds one `State`, and each of its methods calls a function of that state in the file that
is named for the job.

    making a model    loading, binding (`given`, `do`, `cases`), prior, replacing, columns, keys, misreadings
    asking            questions, with arguments and plates; structure (its graph); checking (`ppl check`)
    answers           results (`Posterior`), values, plans, density, asking/, predicting/, summaries, exporting/
    online filters    filters, windows, step_plans
    learning          estimating and fits (`fit`), freeing, training; learning and learned (`ppl.learn`)
    showing           diagrams, with learned_marks and edge_lists; ordinal (which labels keep their order); notebook
    keeping           saving and carrying (files); stored, records/ and release_0_1/ (pickles);
                      archives and reopening (a posterior's file)
"""
