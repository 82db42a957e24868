"""KPIs, grading exercises and the evaluation of predictions."""
