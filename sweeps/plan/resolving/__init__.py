"""From a method and the settings that a spec gives to a trial's whole configuration.
It may import the components, methods and measures of plan.
"""
