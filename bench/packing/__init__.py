"""GPU packing on Alibaba's `openb` trace, beside best fit and FGD. Start at __main__.py."""
