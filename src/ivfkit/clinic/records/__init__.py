"""Patients, cycles, embryos, rankings and transfers."""
