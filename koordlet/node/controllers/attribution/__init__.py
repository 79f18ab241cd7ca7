"""The loop that finds who slows whom. It measures, and koordlet/attribution/ decides.

Start at controller.py. Each resource has a file that turns its counters into blames.
"""
