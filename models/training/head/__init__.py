"""Fitting a head to signals: its linear part, its layers and its trees."""
