"""The least that a Python daemon can cost, to hold koordlet's own figures against."""
