"""The tools of the manual: generators for its reference tables, and the hooks of its site."""
