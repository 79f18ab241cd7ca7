"""The admission webhooks.

`handlers` serves them. Each pure module takes an object, and returns a changed one or objections.
`controller` writes the nodes' amplification, which the mutate-node webhook then preserves.
"""
