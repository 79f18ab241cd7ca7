"""Predict each pod's peak use, from which the Mid resources follow."""
