"""Further questions, which are put to a posterior in hand: `post["exp(b)"]`, `post.query(...)` and `post.joint(...)`.

None of them runs a sampler again. Start at `inquiry`, which chooses where each answer comes from.

    reading      from a question's text to expressions over the posterior's model
    exactly      the answers that have a closed form, or can be read off marginals
    drawn        the answers from joint draws, which `sources` supplies
    cellwise     posteriors that keep each step or each cell by itself: those of filters and of belief propagation
    forecasts    the new steps of an answer
    titles       what a joint calls its cells
"""
