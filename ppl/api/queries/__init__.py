"""What `query` does: it takes a question apart into plain `P(...)` and `E(...)`, and puts their answers together.

respondent   what is asked of a model, in `api/model_queries.py`, or of a posterior, in `api/asking/`
answering    arithmetic on measures, `do`, and variances
tables       the measures in which a variable has no value
as_inference a query as evidence and names, for `explain`
writing      the plain measures as text
"""
