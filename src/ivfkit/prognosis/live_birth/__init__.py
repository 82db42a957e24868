"""The live-birth model behind `counsel`."""
