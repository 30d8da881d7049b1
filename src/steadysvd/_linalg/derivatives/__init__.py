"""Reverse-mode derivatives, in array API operations. docs/gradients.md gives the formulas.

Vectors are columns here, and a *side* is ``U`` or ``V``. A cotangent of None stands for zero.
"""
