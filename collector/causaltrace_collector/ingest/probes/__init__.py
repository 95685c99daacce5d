"""Measures clocks directly, against the collector's steady clock. Read `steady` first.

This package only records probes. The analysis decides what they prove.
"""
