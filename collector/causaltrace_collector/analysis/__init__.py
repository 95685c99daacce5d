"""From spans to proof, with no I/O.

Data moves through the packages in this order: `causality`, `evidence`, `offsets`, `report`.
"""
