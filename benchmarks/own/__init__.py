"""Figures that concern midturn alone."""
