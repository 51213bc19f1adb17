"""From what the user asked, to the kind of prediction that answers it."""

from __future__ import annotations

from ppl.api.inferred import Inferred, Source
from ppl.api.predicting.forecast import forecast
from ppl.api.predicting.past import Past
from ppl.api.predicting.rows import predict_replicates, predict_rows


def predict(source: Source, memory: float) -> Inferred:
    request = source.request
    past = Past(source.state, source.state.problem(memory), source.sampled, request.options)
    if request.steps is not None:
        along = request.along[0] if request.along else None
        prediction = forecast(past, request.names, along, request.steps, request.new)
    elif request.new:
        prediction = predict_rows(past, request.names, request.new)
    else:
        prediction = predict_replicates(past, request.names)
    asked = {name: name for name in prediction.names}
    return Inferred(prediction.state, prediction.problem, asked, prediction.result, None, source)
