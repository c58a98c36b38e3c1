"""Methods of DomainBed that compare or mix the training environments.
It may import what algorithms may import.
"""
