"""Calls of an ``autograd.Function``, hidden from Dynamo, which would drop its derivatives.

Only compiled code imports this module, because it loads the compiler.
"""

import torch

from steadysvd._backends.torch import operators

apply_function = torch.compiler.allow_in_graph(operators.apply_function)
