"""The Vienna laboratory key performance indicators."""
