"""Patient prognosis: live-birth probability, single or double transfer, and the scorecard."""
