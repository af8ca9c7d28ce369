"""Predicting the labels of the items that were shown."""
