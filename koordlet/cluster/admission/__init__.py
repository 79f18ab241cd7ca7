"""What the webhooks decide. Pure: an object goes in, and a changed one or a refusal comes out."""
