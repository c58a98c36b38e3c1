"""A user's own data: reading it, describing it, and comparing methods on it. Nothing here needs Ray."""
