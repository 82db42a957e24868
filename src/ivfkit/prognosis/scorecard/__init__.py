"""The points-based scorecard: the published card, and cards fitted on local cycles."""
