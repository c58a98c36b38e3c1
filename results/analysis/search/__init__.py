"""What a search's trials say of its proposals: their outcomes, their promotions, and the winner.
It may import the selection rules.
"""
