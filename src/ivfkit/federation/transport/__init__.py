"""The only package that imports Flower."""

import os

# Flower sends telemetry and checks for updates unless these are set before it is imported.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
